"""Reads a script as Python would run it, without running any of it."""
