"""Other tools' rollouts: a module for each format, and what they share."""
