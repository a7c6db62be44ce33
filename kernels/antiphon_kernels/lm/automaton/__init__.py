"""A back-off model as flat arrays: their layout, making them, and look-ups on a CPU."""
