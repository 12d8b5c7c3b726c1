"""What a row means: its question, label and reward. Problem sets and logs both go through here."""
