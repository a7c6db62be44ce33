"""From `config.json` to the slice of each tensor that a rank holds. Imports no torch."""
