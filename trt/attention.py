"""Attention as two GEMMs and a softmax.

TensorRT's parser takes the op itself, but its builder then fails unless it has a kernel for that very type and
size. The spelled-out form always builds.
"""

from collections.abc import Sequence

import numpy as np

from gpurt.graph.dims import static
from gpurt.graph.extract import OnnxBuilder
from gpurt.graph.facts import BOOL, FLOAT16, FLOAT32, FLOATS, Operation


def declines(operation: Operation) -> str | None:
    is_plain = (
        operation.rank() == 4
        and isinstance(operation.shape(0)[3], int)
        and operation.shape(0)[1] == operation.shape(1)[1]
        and operation.dtype(0) == operation.dtype(2)
        and max(operation.indices) <= 3
        and (
            not operation.has(3)
            or (operation.dtype(3) in (BOOL, *FLOATS) and operation.shape(3)[-1:] == operation.shape(1)[2:3])
        )
        and not any(operation.needs_output(index) for index in range(1, len(operation.node.outputs)))
        and not any(operation.attribute(name) for name in ("is_causal", "softcap"))
        and all(operation.attribute(f"{side}_window_size", -1) < 0 for side in ("left", "right"))
    )
    return None if is_plain else "only attention over separate heads, with at most a mask, goes to TensorRT"


def spell(builder: OnnxBuilder, operation: Operation, inputs: Sequence[str]) -> str:
    query, key, value = inputs[:3]
    dtype = operation.dtype()
    scale = operation.attribute("scale", static(operation.shape()[3]) ** -0.5)
    # TensorRT wants the scale before the product. A score can pass the range of float16 even so.
    wide = FLOAT32 if dtype == FLOAT16 else dtype
    query = builder.cast(builder.op("Mul", query, np.array(scale, dtype)), dtype, wide)
    key = builder.cast(builder.op("Transpose", key, perm=[0, 1, 3, 2]), dtype, wide)
    scores = builder.cast(builder.op("MatMul", query, key), wide, FLOAT32)
    if operation.has(3) and operation.dtype(3) == BOOL:
        scores = builder.op("Where", inputs[3], scores, np.array(operation.attribute("masked_score", -np.inf), FLOAT32))
    elif operation.has(3):
        scores = builder.op("Add", scores, builder.cast(inputs[3], operation.dtype(3), FLOAT32))
    weights, zero = builder.op("Softmax", scores, axis=-1), np.array(0, FLOAT32)
    if operation.attribute("nan_rows") == "zeroed":
        weights = builder.op("Where", builder.op("IsNaN", weights), zero, weights)
    elif operation.has(3) and operation.attribute("nan_rows") != "kept":
        mask = builder.cast(inputs[3], operation.dtype(3), FLOAT32)
        least = np.array(1 if operation.dtype(3) == BOOL else np.finfo(FLOAT32).min, FLOAT32)
        is_masked = builder.op("Less", builder.op("ReduceMax", mask, np.array([-1], np.int64)), least)
        weights = builder.op("Where", is_masked, zero, weights)
    return builder.op("MatMul", builder.cast(weights, FLOAT32, dtype), value)
