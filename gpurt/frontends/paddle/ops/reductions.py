"""Reductions, running sums and sorting."""

import math
from collections.abc import Sequence

import numpy as np
from onnx_ir import DataType, Value

from gpurt.frontends.paddle.builder import Builder, Scalar, dtype_of, rank
from gpurt.frontends.paddle.registry import lowering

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
