"""The logger that runs inside a training loop, and a small module for each trainer."""
