"""Make a run: check the options, sample the student, have each model score it, grade it and save it."""
