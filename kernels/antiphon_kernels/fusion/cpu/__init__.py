"""Fusion in numba: `scoring` for compiled searches, and `scorer` for searches in Python."""
