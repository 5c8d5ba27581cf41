"""Measures a GPU's choices of tile and fast path, for `gpurt tune`."""
