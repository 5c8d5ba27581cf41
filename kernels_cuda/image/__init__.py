"""Ops that make each pixel from a few others: pooling, resizing and sampling."""
