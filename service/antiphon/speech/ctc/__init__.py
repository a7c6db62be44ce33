"""The CTC family: wav2vec2, HuBERT, Parakeet CTC and the like."""
