"""CUDA kernels: each family is a .cu file beside its launcher."""
