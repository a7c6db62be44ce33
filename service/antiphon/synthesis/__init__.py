"""Text to speech, with Piper's voices. Only `piper_voice` imports Piper, which is under the GPL."""
