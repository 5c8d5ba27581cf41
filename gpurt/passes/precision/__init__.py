"""Moves layers to 16-bit floats or to integers."""
