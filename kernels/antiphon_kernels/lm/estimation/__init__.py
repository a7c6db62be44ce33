"""Building an LM from text."""
