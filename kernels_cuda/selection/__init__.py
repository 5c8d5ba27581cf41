"""Ops whose results have a length that depends on the data. Each writes a count, and fills that much of a buffer."""
