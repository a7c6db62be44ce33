"""The gateway's side of its workers: who has joined, what they serve, and who gets a request."""
