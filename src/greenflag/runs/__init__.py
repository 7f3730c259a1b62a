"""Launching a job, and the record of its run."""
