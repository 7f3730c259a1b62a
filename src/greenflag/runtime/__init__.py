"""Wraps the user's script on the target. Standard library only, Python 3.6 and later."""
