"""Passes for a model whose outputs feed its next call."""
