"""One label, one model: take each model's fingerprint, and hold it to that."""
