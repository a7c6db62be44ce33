"""Loads and unloads the models of `antiphon serve`, and restarts their workers when they fail."""
