"""`antiphon talk`."""
