"""Figures, the terminal and the explorer."""
