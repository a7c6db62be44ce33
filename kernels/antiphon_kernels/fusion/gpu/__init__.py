"""Fusion in Triton: device functions for a search's kernels, and the tables that they read."""
