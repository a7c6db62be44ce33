"""The decoder's five operations in torch, numba and Triton, and the check between them."""
