"""Transcriptions, translations and alignments of a file, and subtitles."""
