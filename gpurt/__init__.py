"""A GPU-first runtime for ONNX and Paddle models whose input size changes with every call."""

from gpurt.errors import Error

__all__ = ["Error"]
