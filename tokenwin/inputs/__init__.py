"""Reading what users bring: problem sets and rollouts."""
