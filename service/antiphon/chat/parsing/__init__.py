"""Incremental parsers of a model's output: text from tokens, stop strings and reasoning."""
