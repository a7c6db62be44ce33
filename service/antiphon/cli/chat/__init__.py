"""`antiphon chat`: in a terminal, or over a file of prompts."""
