"""What a model says of its own inputs and outputs, and how far that can be trusted."""

from enum import Enum, auto

import onnx_ir as ir

from gpurt.graph.facts import facts
from gpurt.support.specs import Spec


class DeclaredSizes(Enum):
    """What the declared sizes of a graph's inputs mean. Its format decides that, never its content."""

    ADVICE = auto()  # Paddle runs a model at sizes other than those it declares.
    LOOSE = auto()  # In ONNX, numbers hold. But exporters give one name to sizes that may differ.
    EXACT = auto()  # In a trace or a saved layer, sizes of one name are equal, and rewrites have relied on it.


def declared_spec(value: ir.Value) -> Spec:
    dtype = value.dtype.numpy() if isinstance(value.type, ir.TensorType) and value.dtype else None
    sizes = (
        None if value.shape is None else [size if isinstance(size, int) else size.value or "?" for size in value.shape]
    )
    return Spec(value.name or "", dtype, None if sizes is None else tuple(sizes))


def inferred_spec(declared: Spec, value: ir.Value) -> Spec:
    """Exporters often record an output's sizes from one trace, so only the names of open ones are taken from them."""
    known = facts(value)
    if known.shape is None:
        return Spec(declared.name, declared.dtype if known.dtype is None else known.dtype, declared.shape)
    names = declared.shape if declared.shape and len(declared.shape) == len(known.shape) else ["?"] * len(known.shape)
    pairs = zip(known.shape, names, strict=True)
    shape = tuple(size if isinstance(size, int) else name if isinstance(name, str) else "?" for size, name in pairs)
    return Spec(declared.name, known.dtype, shape)
