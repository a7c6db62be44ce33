"""Which sequence computes what next, in which cache blocks. No tensors or threads."""
