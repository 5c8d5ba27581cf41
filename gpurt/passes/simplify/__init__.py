"""Leaves fewer ops, and plainer ones."""
