"""Kernels that measure a GPU's peaks."""
