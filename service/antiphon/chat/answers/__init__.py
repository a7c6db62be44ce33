"""Generating one answer: the requests to the engine, and their outputs as deltas."""
