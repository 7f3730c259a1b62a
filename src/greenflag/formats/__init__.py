"""Reads people's files and saved datasets, and writes the portable folder."""
