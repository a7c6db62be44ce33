"""Speech recognition: the `Recognizer` interface, what its families share, and the families."""
