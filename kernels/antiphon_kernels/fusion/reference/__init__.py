"""Fusion written to be read: the definition that the other back ends are tested against."""
