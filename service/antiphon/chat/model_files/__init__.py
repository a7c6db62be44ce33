"""A model's files, in a folder or on the hub: its settings, checkpoint and adapters."""
