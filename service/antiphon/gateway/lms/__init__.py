"""`/v1/lms`: the routes, and an upload's way into the store."""
