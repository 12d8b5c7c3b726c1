"""Problem sets: where they are, and which columns hold what."""
