"""Elementwise ops, as kernels of their own or as other kernels' epilogues."""
