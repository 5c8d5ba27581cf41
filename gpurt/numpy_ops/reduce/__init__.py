"""Ops that sum, normalise or rank along an axis."""
