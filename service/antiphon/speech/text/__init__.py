"""Spoken words as a person would write them, with their times kept."""
