"""What a search adds to a speech model's scores: keywords and an LM. Knows no model family."""
