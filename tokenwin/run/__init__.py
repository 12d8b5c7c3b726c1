"""Runs: their records, their tables and their files."""
