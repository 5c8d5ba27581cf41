"""Quicker forms of the usual float32 ops. Each writes into the recorder's buffers, or leaves the node to NumPy's op."""

# ruff: noqa: F401 - importing a family registers its kernels.
from gpurt.runtime.cpu.kernels import attention, convolution, elementwise, movement, products, quantized, reductions
