"""What the searches of all model families share on a GPU."""
