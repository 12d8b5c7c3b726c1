"""Sample continuations of a stored rollout from one of its tokens."""
