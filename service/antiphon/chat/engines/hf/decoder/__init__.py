"""The transformer decoder, over a back end's operations, and how it is loaded."""
