"""Scoring a rollout: the forward passes that each model needs, and what is stored from them."""
