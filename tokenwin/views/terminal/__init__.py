"""What the commands print about a run."""
