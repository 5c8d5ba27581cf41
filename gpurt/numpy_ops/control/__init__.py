"""Branches and loops, and the values that are not tensors."""
