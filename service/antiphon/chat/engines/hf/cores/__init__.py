"""What runs on the model's thread: our decoder in batches, or transformers' `generate`."""
