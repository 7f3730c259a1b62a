"""What the rules of the Versions family share."""
