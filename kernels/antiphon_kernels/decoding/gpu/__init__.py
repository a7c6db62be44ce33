"""What the beam searches of all model families share in Triton."""
