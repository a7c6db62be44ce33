"""The Triton kernels of the search. The rules that they name are those of `reference/search.py`."""
