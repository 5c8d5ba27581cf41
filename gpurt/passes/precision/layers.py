"""The kinds of op that precision is decided for, and the sums in a layer."""

import math

import numpy as np

from gpurt.graph.dims import Dim, product
from gpurt.graph.facts import Operation
from gpurt.graph.geometry.einsum import einsum_labels

NEEDS_FLOAT32 = "needs float32"  # In the meta of a value that is never lowered.
DEQUANTIZED = "dequantized"  # In the meta of a float32 value made from integers, after which 16 bits will do.

PRODUCTS = frozenset({"Conv", "ConvTranspose", "MatMul", "Einsum"})
GEMMS = PRODUCTS | {"Attention", "LSTM", "GRU"}
NORMS = frozenset({"LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization"})
MOVES = frozenset(
    {"Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Pad", "Reshape", "Slice"}
    | {"SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
)

_LONGEST_OPEN_SUM = 8192
_MOST_COORDINATES = 4  # As of a box, or of a point in homogeneous form.


def terms_in(count: Dim) -> int:
    return count if isinstance(count, int) else _LONGEST_OPEN_SUM


def depth(layer: Operation) -> int:
    """How many terms make each result of a product."""
    match layer.op_type:
        case "MatMul":
            return min(terms_in(layer.shape(0)[-1]), terms_in(layer.shape(1)[-2:][0]))
        case "Conv":
            return terms_in(product(layer.shape(1)[1:]))
        case "ConvTranspose":
            return terms_in(layer.shape(1)[0] // layer.attribute("group", 1))
    inputs, output = einsum_labels(layer)
    sizes = {
        label: size for index, each in enumerate(inputs) for label, size in zip(each, layer.shape(index), strict=True)
    }
    return terms_in(product(size for label, size in sizes.items() if label not in output))


def mixes_features(layer: Operation) -> bool:
    """As a network's layers do, unlike an outer product or a change of coordinates."""
    return layer.op_type not in PRODUCTS or depth(layer) > _MOST_COORDINATES


def gains(layer: Operation, index: int) -> tuple[float, float]:
    """By how much these constant weights scale unrelated inputs: over all results, and for the largest one."""
    weights = layer.fixed(index)
    if layer.op_type == "Einsum":
        inputs, output = einsum_labels(layer)
        kept = [axis for axis, label in enumerate(inputs[index]) if label in output]
    elif layer.op_type == "MatMul":
        kept = [axis for axis in range(weights.ndim) if axis != max(weights.ndim - 1 - index, 0)]
    else:
        kept = [int(layer.op_type == "ConvTranspose")]
    axes = list(range(weights.ndim))
    with np.errstate(all="ignore"):
        squares = np.einsum(weights, axes, weights, axes, kept).astype(np.float64)
    if layer.op_type == "ConvTranspose":  # A pixel gets only some of the taps.
        squares /= math.prod(layer.attribute("strides") or ()) * layer.attribute("group", 1)
    squares = np.nan_to_num(squares, nan=0, posinf=0)
    return math.sqrt(squares.sum() / max(squares.size, 1)), math.sqrt(squares.max(initial=0))
