"""A passage: part of a rollout as coloured text. It is laid out once, and each format draws that layout."""
