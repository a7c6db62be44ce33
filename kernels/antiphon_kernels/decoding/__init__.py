"""What the decoders of all model families share: their inputs, hypotheses and results."""
