"""Reading and writing LM files: ARPA, NeMo, Sphinx and the compiled form."""
