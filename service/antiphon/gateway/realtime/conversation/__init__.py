"""Spoken conversations: a live stream, the inner chat request and a voice, as one session."""
