"""CUDA graphs, their static buffers and their start-up checks, for any model or decoder."""
