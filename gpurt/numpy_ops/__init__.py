"""One NumPy function for each ONNX op: the CPU path, the constant folder and the reference for the CUDA kernels.

To add an op, write its function under `@op` in the file of its family. See `registry.op` for the form.
"""

# Importing a family registers its ops.
from gpurt.numpy_ops import (  # noqa: F401
    activations,
    attention,
    casting,
    control_flow,
    convolution,
    creation,
    elementwise,
    error_function,
    indexing,
    matrix,
    movement,
    normalization,
    ordering,
    pooling,
    quantization,
    randomness,
    recurrent,
    reductions,
    resize,
    sampling,
    sequences,
    shapes,
    spectra,
    suppression,
)
from gpurt.numpy_ops.registry import bind, is_random, op_names, reference_reason, unsupported

__all__ = ["bind", "is_random", "op_names", "reference_reason", "unsupported"]
