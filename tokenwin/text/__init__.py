"""Tokens and their bytes, chat messages and templates, and the segments, turns and answers of a response."""
