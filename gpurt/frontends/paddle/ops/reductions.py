"""Reductions, running sums and sorting."""

import math
from collections.abc import Sequence

import numpy as np
from onnx_ir import DataType, Value

from gpurt.frontends.paddle.lowering.builder import Builder, Scalar, dtype_of, rank
from gpurt.frontends.paddle.lowering.loops import repeat
from gpurt.frontends.paddle.lowering.registry import lowering

_REDUCTIONS = {
    "desc:reduce_sum pir:sum": "ReduceSum",
    "desc:reduce_mean mean": "ReduceMean",
    "desc:reduce_prod pir:prod": "ReduceProd",
    "desc:reduce_max desc:reduce_amax pir:max pir:amax": "ReduceMax",
    "desc:reduce_min desc:reduce_amin pir:min pir:amin": "ReduceMin",
    "frobenius_norm": "ReduceL2",
    "logsumexp": "ReduceLogSumExp",
}


def _reduce(graph: Builder, op_type: str, x: Value, axes: Sequence[int], keepdim: bool) -> Value:
    """No axes means all of them."""
    return graph.op(op_type, x, list(axes) if axes and rank(x) else None, keepdims=int(keepdim))


def _register_reduction(names: str, op_type: str) -> None:
    @lowering(names, aliases={"axis": "dim", "dtype": "out_dtype"}, ignored="in_dtype")
    def reduction(
        graph: Builder,
        x: Value,
        axis: Sequence[int] = (),
        *,
        keepdim: bool = False,
        reduce_all: bool = False,
        dtype: DataType | None = None,
    ) -> Value:
        if dtype is None and op_type == "ReduceSum" and x.dtype in (DataType.BOOL, DataType.INT32):
            dtype = DataType.INT64
        return _reduce(graph, op_type, graph.cast(x, dtype or dtype_of(x)), () if reduce_all else axis, keepdim)


def _register_truth(names: str, op_type: str) -> None:
    @lowering(names, aliases={"axis": "dim"}, ignored="in_dtype", fixed={"out_dtype": (-1, 0)})
    def truth(
        graph: Builder, x: Value, *, axis: Sequence[int] = (), keepdim: bool = False, reduce_all: bool = False
    ) -> Value:
        flags = graph.cast(graph.cast(x, DataType.BOOL), DataType.INT32)
        # Comparing, and not casting, gives the right answer for no elements too.
        return graph.op("Greater", _reduce(graph, op_type, flags, () if reduce_all else axis, keepdim), 0)


def _register_search(names: str, op_type: str) -> None:
    @lowering(names)
    def search(
        graph: Builder,
        x: Value,
        axis: int,
        *,
        keepdim: bool = False,
        flatten: bool = False,
        dtype: DataType | None = None,
    ) -> Value:
        if flatten or rank(x) == 0:
            index = graph.op(op_type, graph.reshape(x, [-1]), axis=0, keepdims=0)
            index = graph.reshape(index, [1] * rank(x)) if keepdim else index
        else:
            index = graph.op(op_type, x, axis=axis, keepdims=int(keepdim))
        return graph.cast(index, dtype or DataType.INT64)


for _names, _op_type in _REDUCTIONS.items():
    _register_reduction(_names, _op_type)
_register_truth("desc:reduce_all pir:all", "ReduceMin")
_register_truth("desc:reduce_any pir:any", "ReduceMax")
_register_search("desc:arg_max pir:argmax", "ArgMax")
_register_search("desc:arg_min pir:argmin", "ArgMin")


# Its epsilon only guards the gradient.
@lowering("p_norm", ignored="epsilon")
def p_norm(
    graph: Builder, x: Value, *, porder: float = 2.0, axis: int = -1, keepdim: bool = False, asvector: bool = False
) -> Value:
    axes = [] if asvector else [axis]
    if porder in (1, 2):
        return _reduce(graph, f"ReduceL{porder:.0f}", x, axes, keepdim)
    magnitudes = graph.op("Abs", x)
    if math.isinf(porder):
        return _reduce(graph, "ReduceMax" if porder > 0 else "ReduceMin", magnitudes, axes, keepdim)
    if porder == 0:
        return _reduce(graph, "ReduceSum", graph.op("Sign", magnitudes), axes, keepdim)
    return graph.op("Pow", _reduce(graph, "ReduceSum", graph.op("Pow", magnitudes, porder), axes, keepdim), 1 / porder)


@lowering("cumsum")
def cumulative_sum(
    graph: Builder, x: Value, axis: int = -1, *, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Value:
    x = graph.reshape(x, [-1]) if flatten else x
    return graph.op("CumSum", x, np.int64(axis), exclusive=int(exclusive), reverse=int(reverse))


# Sorted results are also a valid answer when no order is asked for.
@lowering("desc:top_k desc:top_k_v2 pir:topk", results="Out Indices", ignored="sorted")
def top_k(graph: Builder, x: Value, k: Scalar = 1, *, axis: int = -1, largest: bool = True) -> tuple[Value, ...]:
    count = graph.integers(k if isinstance(k, Value) else int(k))
    return tuple(graph.ops("TopK", 2, x, count, axis=axis, largest=int(largest)))


# TopK is always stable.
@lowering("argsort", results="Out Indices", ignored="stable")
def argsort(graph: Builder, x: Value, *, axis: int = -1, descending: bool = False) -> tuple[Value, ...]:
    return top_k(graph, x, graph.length(x, axis), axis=axis, largest=descending)


@lowering("kthvalue", results="Out Indices")
def kth_smallest(graph: Builder, x: Value, *, k: int, axis: int = -1, keepdim: bool = False) -> tuple[Value, ...]:
    smallest = top_k(graph, x, k, axis=axis, largest=False)
    return tuple(graph.op("Gather", part, [k - 1] if keepdim else np.int64(k - 1), axis=axis) for part in smallest)


@lowering("cumprod", fixed={"exclusive": (False,), "reverse": (False,)})
def cumulative_product(graph: Builder, x: Value, *, dim: int) -> Value:
    def step(index: Value, product: Value) -> list[Value]:
        return [graph.multiply(product, graph.op("Gather", x, index, axis=dim))] * 2

    ones = graph.full([1] * (rank(x) - 1), 1, dtype_of(x))
    return graph.move_axis(repeat(graph, graph.length(x, dim), [ones], step)[1], 0, dim)


@lowering("equal_all")
def equal_all(graph: Builder, x: Value, y: Value) -> Value:
    if rank(x) != rank(y):
        return graph.constant(False)
    # Only the part that both have is compared, so that different sizes give False and no error.
    flat = [graph.reshape(value, [-1]) for value in (x, y)]
    count = graph.op("Min", *(graph.shape(value) for value in flat))
    pairs = [(graph.shape(x), graph.shape(y)), [graph.slice(value, 0, 0, count) for value in flat]]
    differences = graph.op("Not", graph.op("Concat", *(graph.op("Equal", *pair) for pair in pairs), axis=0))
    return graph.op("Equal", graph.op("ReduceSum", graph.cast(differences, DataType.INT64), keepdims=0), 0)


@lowering("searchsorted")
def search_sorted(
    graph: Builder, sorted_sequence: Value, values: Value, *, out_int32: bool = False, right: bool = False
) -> Value:
    edges = sorted_sequence if rank(sorted_sequence) == 1 else graph.unsqueeze(sorted_sequence, [-2])
    passed = graph.op("LessOrEqual" if right else "Less", edges, graph.unsqueeze(values, [-1]))
    return graph.op("ReduceSum", graph.cast(passed, DataType.INT32 if out_int32 else DataType.INT64), [-1], keepdims=0)


@lowering(
    "unique",
    results="Out Indices Index Counts",
    ignored="return_index return_inverse return_counts",
    fixed={"is_sorted": (True,)},
)
def unique(graph: Builder, x: Value, *, dtype: DataType, axis: Sequence[int] = ()) -> tuple[Value, ...]:
    values, *places = graph.ops("Unique", 4, x, axis=axis[0] if axis else None)
    return values, *(graph.cast(part, dtype) for part in places)
