"""`antiphon eval`."""
