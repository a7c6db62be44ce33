"""`antiphon bench`: puts load on a running service."""
