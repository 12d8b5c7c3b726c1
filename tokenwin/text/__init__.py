"""Token bytes, chat rendering and segments."""
