"""CUDA kernels, with a folder for each family. Each .cu file lies beside its launcher."""
