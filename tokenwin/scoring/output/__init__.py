"""A run's output file: locking it, resuming it, writing it, and reporting progress and what is missing."""
