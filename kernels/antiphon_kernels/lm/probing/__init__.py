"""KenLM's hash tables as a word LM, queried where they lie in the mapped file."""
