"""Everything that is settled before any sampling: the models, the problems, the pairs and their checks."""
