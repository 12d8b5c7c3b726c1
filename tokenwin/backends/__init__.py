"""Models behind one protocol: describe, generate, score. Ids in, ids out."""
