"""What answers a model between its turns: tools, a simulated user, a game."""
