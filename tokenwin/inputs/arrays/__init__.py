"""Rollouts from the arrays and tensors that a training loop holds."""
