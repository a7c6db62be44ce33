"""`antiphon transcribe`: files, folders or the microphone."""
