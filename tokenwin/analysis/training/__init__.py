"""Find where training broke down, from the curves over its steps, and describe it in sentences."""
