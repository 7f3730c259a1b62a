"""The versioned table."""
