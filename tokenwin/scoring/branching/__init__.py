"""Continuing a stored rollout from one of its tokens."""
