"""Whether a model has element types that NumPy lacks."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from gpurt.graph.facts import facts

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "precision", "stash_type", "softmax_precision")
_DTYPES = {int(code): code.numpy() for code in ir.DataType if code is not ir.DataType.UNDEFINED}


def needs_ml_dtypes(graph: ir.Graph) -> bool:
    return not all(dtype is None or dtype.type.__module__ == "numpy" for dtype in _dtypes_in(graph))


def _dtypes_in(graph: ir.Graph) -> Iterator[np.dtype | None]:
    values: list[ir.Value | None] = [*graph.inputs, *graph.outputs]
    for node in graph.all_nodes():
        values += [*node.inputs, *node.outputs]
        for key, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.TENSOR:
                yield attribute.value.dtype.numpy()
            elif attribute.type == ir.AttributeType.INT and key in _TYPE_ATTRIBUTES:
                yield _DTYPES.get(attribute.value)
    for value in values:
        if value is not None:
            yield facts(value).dtype
            yield _DTYPES.get(value.dtype or 0)
