"""Pure functions from a Run to tables."""
