"""Convolutions: implicit GEMM, depthwise and separable."""
