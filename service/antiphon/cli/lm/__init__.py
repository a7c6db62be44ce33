"""`antiphon lm`: build, compile, score and tune n-gram LMs."""
