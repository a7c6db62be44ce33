"""Written text as it is spoken: sentences, numbers and symbols."""
