"""One NumPy function for each ONNX op: the CPU path, the constant folder and the reference for the CUDA kernels.

To add an op, write its function under `@op` in the file of its family. See `registry.op` for the form.
Exported packages copy those files whole, so they import only NumPy, and each other by relative names.
"""

# ruff: noqa: F401 - importing a family registers its ops.
from gpurt.graph.shape_rules import RULES
from gpurt.graph.shape_rules.elementwise import elementwise as broadcasts
from gpurt.numpy_ops.control import control_flow, sequences
from gpurt.numpy_ops.elementwise import activations, arithmetic, casting, error_function, rectifiers
from gpurt.numpy_ops.image import convolution, pooling, resize, sampling, suppression
from gpurt.numpy_ops.linear import attention, caches, matmul, matrix, packed, quantization, recurrent, spectra
from gpurt.numpy_ops.movement import copies, creation, indexing, randomness, shapes
from gpurt.numpy_ops.nodes import bind, is_random, op_names, reference_reason, unsupported
from gpurt.numpy_ops.reduce import normalization, ordering, reductions
from gpurt.numpy_ops.registry import OPERATORS

__all__ = ["ELEMENTWISE", "bind", "is_random", "op_names", "reference_reason", "unsupported"]

RULES.update({name: broadcasts for name, operator in OPERATORS.items() if operator.cuda})
ELEMENTWISE = frozenset(name for name, rule in RULES.items() if rule is broadcasts)
