"""Decoding a request's images, within a budget of memory."""
