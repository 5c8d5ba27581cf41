"""Ops whose output has the shape of their inputs, broadcast."""

import onnx_ir as ir

from gpurt.graph.dims import equal, product
from gpurt.graph.facts import BOOL, Facts, Operation
from gpurt.graph.shape_rules.registry import broadcast_shapes, require_broadcast, require_shape, result, rule

_ARITHMETIC = """
    Abs Acos Acosh Add Asin Asinh Atan Atanh BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Clip Cos Cosh Div Erf Exp
    Floor Gelu Log Max Mean Min Mod Mul Neg Pow PRelu Reciprocal Relu Round Sign Sin Sinh Sqrt Sub Sum Tan Tanh
""".split()  # noqa: SIM905
_PREDICATES = "And Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Not Or Xor".split()  # noqa: SIM905


@rule(*_ARITHMETIC, *_PREDICATES, "Cast", "Where")
def elementwise(operation: Operation) -> Facts:
    shape = broadcast_shapes(operation, [operation.shape(index) for index in operation.indices])
    match operation.op_type:
        case "Cast":
            return result(operation, shape, ir.DataType(operation.attribute("to")).numpy())
        case "Clip":
            return result(operation, operation.shape())
        case "Where":
            return result(operation, shape, operation.dtype(1))
    return result(operation, shape, BOOL if operation.op_type in _PREDICATES else None)


@rule("Identity", "CumSum", "Trilu", "Dropout")
def same_shape(operation: Operation) -> Facts:
    return result(operation, operation.shape())


@rule("Bernoulli", "RandomNormalLike", "RandomUniformLike")
def random_like(operation: Operation) -> Facts:
    code = operation.attribute("dtype")
    return result(operation, operation.shape(), None if code is None else ir.DataType(code).numpy())


@rule("Softmax", "LogSoftmax", "LpNormalization")
def axis_normalization(operation: Operation) -> Facts:
    operation.axis(-1)  # Raises if it is out of range.
    return result(operation, operation.shape())


@rule("CastLike")
def cast_like(operation: Operation) -> Facts:
    return result(operation, operation.shape(), operation.dtype(1))


@rule("LayerNormalization", "RMSNormalization")
def layer_normalization(operation: Operation) -> Facts:
    operation.axis(-1)
    for index in operation.indices[1:]:
        require_broadcast(operation, operation.shape(index), operation.shape())
    return result(operation, operation.shape(), operation.dtype(int(operation.op_type == "RMSNormalization")))


@rule("BatchNormalization", "InstanceNormalization", "GroupNormalization")
def channel_normalization(operation: Operation) -> Facts:
    channels = product(operation.shape()[1:2])
    for index in operation.indices[1:]:
        require_shape(operation, index, [channels], "one parameter for each channel")
    operation.require(equal(channels % operation.attribute("num_groups", 1), 0), "channels that divide into groups")
    return result(operation, operation.shape())
