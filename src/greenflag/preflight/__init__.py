"""Finds a job's faults without executing it."""
