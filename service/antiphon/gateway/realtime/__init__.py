"""`WS /v1/realtime`: OpenAI's Realtime protocol, for transcription and for conversations."""
