"""One rank: its start-up, and its part in each step."""
