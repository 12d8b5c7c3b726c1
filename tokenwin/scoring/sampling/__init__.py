"""Sampling: the student's rollouts, and the teachers' own answers."""
