"""Measuring recognition against reference transcripts, and tuning an LM's weights by it."""
