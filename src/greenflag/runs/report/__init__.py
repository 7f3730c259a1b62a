"""Runs as HTML: the report file, and a run's display in a notebook."""
