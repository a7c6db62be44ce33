"""Times a text that is known: a stage after recognition, and so the same for every family."""
