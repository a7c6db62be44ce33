"""Look-ups in an LM on a device, in Triton and in plain torch."""
