"""Reads KenLM's binaries: a header, the hashes of the words, the n-grams, and the words."""
