"""Whisper: an encoder, and a decoder that writes one token after another."""
