"""Notice when a model's weights change, by its fingerprint: its log-probs of a fixed text."""
