"""The `Job` value and its sources."""
