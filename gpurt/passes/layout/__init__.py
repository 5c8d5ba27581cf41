"""Decides how tensors lie in a GPU's memory."""
