"""From options to a finished run: preflight, sampling, scoring and grading."""
