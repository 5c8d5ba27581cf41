"""The element types of an exported package, which has no onnx to look them up in."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from gpurt.graph.facts import facts

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "precision", "stash_type", "softmax_precision")
_DTYPES = {int(code): code.numpy() for code in ir.DataType if code is not ir.DataType.UNDEFINED}


def _is_numpy_own(dtype: np.dtype) -> bool:
    return dtype.type.__module__ == "numpy"


def needs_ml_dtypes(graph: ir.Graph) -> bool:
    return not all(dtype is None or _is_numpy_own(dtype) for dtype in _dtypes_in(graph))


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


def lookup_source(*, with_ml_dtypes: bool) -> str:
    """Takes the place of `numpy_ops.dtypes.numpy_dtype`."""
    usable = {code: dtype for code, dtype in _DTYPES.items() if with_ml_dtypes or _is_numpy_own(dtype)}
    rows = "".join(f"    {code}: {dtype.name!r},\n" for code, dtype in usable.items())
    return (
        f"_ONNX_TYPES = {{\n{rows}}}\n"
        "def numpy_dtype(code: int) -> np.dtype:\n"
        "    if code not in _ONNX_TYPES:\n"
        '        raise ValueError(f"{code} is not an ONNX element type")\n'
        "    return np.dtype(_ONNX_TYPES[code])\n"
    )
