"""What each model is asked: contexts, hints and the prompts made of them."""
