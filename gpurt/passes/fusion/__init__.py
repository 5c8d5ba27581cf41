"""Finds ops that one kernel can compute together."""
