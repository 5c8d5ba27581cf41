"""Ops that compute. Padding is computed like the rest, but must not reach a result that counts."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from gpurt.graph.dims import product
from gpurt.graph.facts import BOOL, FLOAT32, FLOATS, Operation
from gpurt.graph.shape_rules import QUANTIZING
from gpurt.graph.shape_rules.reductions import REDUCTIONS, reduced_axes
from gpurt.numpy_ops import ELEMENTWISE
from gpurt.passes.padding.movement import broadcastable
from gpurt.passes.padding.padder import NeedsTheHostError, Padder
from gpurt.passes.padding.registry import pads, require_exact

_BY_IMAGE = (
    *("Conv", "ConvInteger", "ConvTranspose", "AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool"),
    *("BatchNormalization", "GroupNormalization", "InstanceNormalization", "DepthToSpace", "SpaceToDepth"),
)


@pads(*ELEMENTWISE)
def elementwise(padder: Padder, operation: Operation) -> Sequence[ir.Value]:
    inputs, target = padder.twins_of(operation), operation.output_shape()
    return padder.again(*(x and broadcastable(padder, x, operation.shape(i), target) for i, x in enumerate(inputs)))


def _with_exact_parameters(padder: Padder, operation: Operation, x: ir.Value | None = None) -> Sequence[ir.Value]:
    for index in operation.indices[1:]:
        require_exact(padder, operation.shape(index))
    first, *others = padder.twins_of(operation)
    return padder.again(x or first, *others)


@pads(*QUANTIZING)
def quantizing(padder: Padder, operation: Operation) -> Sequence[ir.Value]:
    return _with_exact_parameters(padder, operation)


@pads(*_BY_IMAGE)
def by_image(padder: Padder, operation: Operation) -> Sequence[ir.Value]:
    require_exact(padder, operation.shape(), range(1, operation.rank()))
    return _with_exact_parameters(padder, operation)


@pads("Resize")
def resize(padder: Padder, operation: Operation) -> Sequence[ir.Value]:
    source, target = operation.shape(), operation.output_shape()
    for shape in (source, target):
        require_exact(padder, shape, [axis for axis in range(len(shape)) if source[axis] != target[axis] or axis > 1])
    inputs = list(operation.node.inputs)
    if operation.has(3) and operation.shape(3) != (0,):
        inputs[3] = padder.sizes(padder.bounds(operation.sizes(3)))
    return padder.again(padder.twin(operation.value(0)), *inputs[1:])


@pads("LayerNormalization", "RMSNormalization")
def normalization(padder: Padder, operation: Operation) -> Sequence[ir.Value]:
    require_exact(padder, operation.shape(), range(operation.axis(-1), operation.rank()))
    return _with_exact_parameters(padder, operation)


def _extreme(dtype: np.dtype, *, lowest: bool) -> float:
    if dtype == BOOL:
        return not lowest
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if lowest else np.iinfo(dtype).max
    return -np.inf if lowest else np.inf


def _masked(padder: Padder, operation: Operation, axes: Sequence[int], filling: float, index: int = 0) -> ir.Value:
    return padder.masked(padder.twin(operation.value(index)), operation.shape(index), axes, filling)


@pads("Softmax", "LogSoftmax", "LpNormalization")
def along_an_axis(padder: Padder, operation: Operation) -> Sequence[ir.Value]:
    filling = 0 if operation.op_type == "LpNormalization" else -np.inf
    return padder.again(_masked(padder, operation, [operation.axis(-1)], filling))


@pads("CumSum")
def cumulative_sum(padder: Padder, operation: Operation) -> Sequence[ir.Value]:
    return _with_exact_parameters(padder, operation, _masked(padder, operation, operation.axes(1), 0))


@pads(*REDUCTIONS, "ArgMax", "ArgMin")
def reduction(padder: Padder, operation: Operation) -> ir.Value:
    kind, axes, dtype = operation.op_type.removeprefix("Reduce"), reduced_axes(operation), operation.dtype()
    terms = product(operation.shape()[axis] for axis in axes)
    if operation.attribute("select_last_index") or (kind == "Mean" and dtype not in FLOATS):
        require_exact(padder, operation.shape(), axes)
    is_extreme = kind.endswith(("Max", "Min")) or kind == "LogSumExp"
    filling = _extreme(dtype, lowest=not kind.endswith("Min")) if is_extreme else int(kind == "Prod")
    x = _masked(padder, operation, axes, filling)
    if kind != "Mean" or not padder.is_counted(terms):
        return _with_exact_parameters(padder, operation, x)[0]
    wide = x if dtype == FLOAT32 else padder.op("Cast", x, to=int(ir.DataType.FLOAT))
    total = padder.op("ReduceSum", wide, *operation.node.inputs[1:], **operation.attributes())
    mean = padder.op("Div", total, padder.op("Cast", padder.sizes(terms), to=int(ir.DataType.FLOAT)))
    return mean if dtype == FLOAT32 else padder.op("Cast", mean, to=int(ir.DataType.from_numpy(dtype)))


@pads("MatMul", "MatMulInteger")
def matmul(padder: Padder, operation: Operation) -> Sequence[ir.Value]:
    batch, inner = operation.output_shape()[:-2], operation.shape()[-1]
    if min(operation.rank(0), operation.rank(1)) < 2:
        raise NeedsTheHostError("its kernel does not take a padded vector")
    if operation.op_type == "MatMulInteger":
        require_exact(padder, operation.shape(), [operation.rank() - 1])
        require_exact(padder, operation.shape(1))
        return _with_exact_parameters(padder, operation)
    operands = []
    for index, axis in enumerate((operation.rank() - 1, operation.rank(1) - 2)):
        shape = operation.shape(index)
        agreed = (*shape[:axis], inner, *shape[axis + 1 :])
        x = padder.twin(operation.value(index))
        if padder.is_counted(inner, shape[axis]):
            x = padder.masked(padder.fit(x, agreed), agreed, [axis], 0)
        operands.append(broadcastable(padder, x, shape, (*batch, *shape[-2:])))
    return padder.again(*operands)
