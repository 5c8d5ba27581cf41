"""Emit ONNX nodes, and keep track of what is certain about each value."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import DataType, Value

from gpurt.frontends.onnx.upgrade import OPSET
from gpurt.graph.facts import SMALL

# A list becomes an int64 constant. A Python number takes the type of the op's last Value.
Operand = Value | np.ndarray | np.generic | Sequence[int] | float | None
# Paddle gives many arguments either as an attribute, or as tensors computed at run time.
Scalar = float | Value
Integers = Sequence[int | Value] | Value
END = np.iinfo(np.int64).max

# Constants of up to SMALL elements may be shapes or axes: they are shared, folded, and shown to shape inference.
_FOLDERS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Cast": lambda x, to: x.astype(DataType(to).numpy()),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
}
_OPSET_IMPORTS = [onnx.helper.make_opsetid("", OPSET)]
_schema = functools.cache(lambda op_type: onnx.defs.get_schema(op_type, OPSET))


class Unsupported(Exception):
    """A lowering does not handle this use of its op. The message continues "gpurt does not support ..."."""


def known(value: Value | None) -> np.ndarray | None:
    """The value's contents, if it is a constant."""
    return None if value is None or value.const_value is None else value.const_value.numpy()


def known_integers(integers: Integers) -> list[int | None] | None:
    """Each element, or None in its place if it is computed at run time. None if even their count is unknown."""
    elements: list[int | None] = []
    for item in [integers] if isinstance(integers, Value) else integers:
        if not isinstance(item, Value):
            elements.append(int(item))
        elif (array := known(item)) is not None:
            elements += [int(number) for number in array.flat]
        elif item.shape is not None and item.shape.is_static():
            elements += [None] * int(np.prod(item.shape.numpy()))
        elif isinstance(integers, Value):
            return None
        else:
            elements.append(None)
    return elements


def known_rank(value: Value) -> int | None:
    return None if value.shape is None else len(value.shape)


def rank(value: Value) -> int:
    if value.shape is None:
        raise Unsupported("an operand of unknown rank")
    return len(value.shape)


def size(value: Value, axis: int) -> int | None:
    """The length of an axis, if it is the same for every input."""
    length = None if value.shape is None else value.shape[axis]
    return length if isinstance(length, int) else None


def dtype_of(value: Value) -> DataType:
    if value.dtype is None:
        raise Unsupported("an operand of unknown type")
    return value.dtype


def positive_axis(axis: int, value: Value) -> int:
    return axis if axis >= 0 else axis + max(rank(value), 1)


def open_shape(count: int | None) -> ir.Shape | None:
    return None if count is None else ir.Shape([None] * count)


def saturate(number: float, dtype: DataType) -> int:
    """The nearest value of an integer type. Paddle writes "no bound" as a float past the type's range."""
    return int(min(max(number, int(dtype.min)), int(dtype.max)))


class Builder:
    """Adds nodes to the current graph. Shapes come from ONNX's inference, with every input size taken as unknown."""

    def __init__(self, reserved_names: Iterable[str]) -> None:
        self.main = self.graph = ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name="main")
        # Starts the names of new nodes, so that a profile or an error leads back to the Paddle op.
        self.prefix = ""
        self._names = dict.fromkeys(reserved_names, 0)
        self._constants: dict[tuple[Any, ...], Value] = {}

    def unique(self, name: str) -> str:
        result = name
        while result in self._names:
            self._names[name] += 1
            result = f"{name}_{self._names[name]}"
        self._names[result] = 0
        return result

    def parameter(self, name: str, array: np.ndarray) -> Value:
        tensor = ir.Tensor(array, name=self.unique(name))
        value = Value(name=tensor.name, type=ir.TensorType(tensor.dtype), shape=tensor.shape, const_value=tensor)
        self.main.register_initializer(value)
        return value

    def constant(self, data: Any, dtype: DataType | None = None) -> Value:
        array = np.asarray(data)
        if dtype is not None:
            with np.errstate(over="ignore"):
                array = array.astype(dtype.numpy())
        if array.size > SMALL:
            return self.parameter("constant", array)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self.parameter("constant", array)
        return self._constants[key]

    def op(self, op_type: str, /, *operands: Operand, **attributes: Any) -> Value:
        inputs = self._values(operands)
        if op_type in _FOLDERS:
            arrays = [known(value) for value in inputs]
            if all(array is not None and array.size <= SMALL for array in arrays):
                return self.constant(_FOLDERS[op_type](*arrays, **attributes))
        return self.ops(op_type, 1, *inputs, **attributes)[0]

    def ops(self, op_type: str, count: int, /, *operands: Operand, **attributes: Any) -> list[Value]:
        """A node with `count` outputs. The caller sets the types of those that come from subgraphs."""
        name = self.unique(f"{self.prefix}/{op_type}")
        outputs = [Value(name=self.unique(f"{name}:{index}")) for index in range(count)]
        node = ir.node(op_type, self._values(operands), attributes, outputs=outputs, name=name)
        self.graph.append(node)
        if op_type not in ("If", "Loop"):
            _infer(node)
        return outputs

    @contextlib.contextmanager
    def inside(self, graph: ir.Graph) -> Iterator[None]:
        outer, self.graph = self.graph, graph
        try:
            yield
        finally:
            self.graph = outer

    def subgraph(self) -> ir.Graph:
        return ir.Graph([], [], nodes=[], name=self.unique(f"{self.prefix}/block"))

    def loop_body(self, state: Sequence[Value]) -> ir.Graph:
        """Its inputs are the iteration's index, the condition, and the state, whose sizes may change as it runs."""
        body, name = self.subgraph(), f"{self.prefix}/argument"
        counters = [(ir.TensorType(dtype), 0) for dtype in (DataType.INT64, DataType.BOOL)]
        for kind, axes in [*counters, *((value.type, known_rank(value)) for value in state)]:
            body.inputs.append(Value(name=self.unique(name), type=kind, shape=open_shape(axes)))
        return body

    def close(self, graph: ir.Graph, results: Sequence[Value]) -> None:
        """Set a subgraph's outputs. ONNX wants each to be made by a node of its own, inside."""
        with self.inside(graph):
            for value in results:
                producer = value.producer()
                made_here = producer is not None and producer.graph is graph and not value.is_graph_output()
                graph.outputs.append(value if made_here else self.op("Identity", value))

    def add(self, left: Operand, right: Operand) -> Value:
        return self.op("Add", left, right)

    def subtract(self, left: Operand, right: Operand) -> Value:
        return self.op("Sub", left, right)

    def multiply(self, left: Operand, right: Operand) -> Value:
        return self.op("Mul", left, right)

    def divide(self, left: Operand, right: Operand) -> Value:
        return self.op("Div", left, right)

    def cast(self, value: Value, dtype: DataType) -> Value:
        return value if value.dtype == dtype else self.op("Cast", value, to=int(dtype))

    def full(self, shape: Operand, number: float, dtype: DataType | None) -> Value:
        return self.op("Expand", self.constant(number, dtype), shape)

    def scalar(self, value: Scalar, dtype: DataType) -> Value:
        """A tensor of rank 0, from a number or a tensor of one element."""
        if not isinstance(value, Value):
            return self.constant(value, dtype)
        return self.cast(self.reshape(value, []), dtype)

    def integers(self, *parts: Integers | int) -> Value:
        """One int64 vector, from numbers and tensors in order."""
        pieces = []
        for part in parts:
            for item in part if isinstance(part, Sequence) else [part]:
                if not isinstance(item, Value):
                    pieces.append(self.constant([item], DataType.INT64))
                else:
                    flat = item if known_rank(item) == 1 else self.reshape(item, [-1])
                    pieces.append(self.cast(flat, DataType.INT64))
        if not pieces:
            return self.constant([], DataType.INT64)
        return pieces[0] if len(pieces) == 1 else self.op("Concat", *pieces, axis=0)

    def shape(self, value: Value, start: int = 0, end: int | None = None) -> Value:
        return self.op("Shape", value, start=start or None, end=end)

    def length(self, value: Value, axis: int) -> Value:
        """The length of one axis, as a vector of one element."""
        return self.shape(value, axis, axis + 1 or None)

    def reshape(self, value: Value, shape: Integers) -> Value:
        """As in Paddle and ONNX, 0 keeps an axis of the input and -1 takes what is left."""
        target = self.integers(shape)
        array, sizes = known(value), known(target)
        if sizes is not None and 0 not in sizes:
            if value.shape is not None and list(value.shape) == sizes.tolist():
                return value
            if array is not None and array.size <= SMALL:
                return self.constant(array.reshape(sizes))
        result = self.op("Reshape", value, target)
        if sizes is None and (elements := known_integers(shape)) is not None:
            result.shape = ir.Shape([element if element and element > 0 else None for element in elements])
        return result

    def unsqueeze(self, value: Value, axes: Iterable[int]) -> Value:
        axes = list(axes)
        return self.op("Unsqueeze", value, axes) if axes else value

    def squeeze(self, value: Value, axes: Iterable[int]) -> Value:
        axes = list(axes)
        return self.op("Squeeze", value, axes) if axes else value

    def transpose(self, value: Value, order: Iterable[int]) -> Value:
        order = list(order)
        return value if order == sorted(order) else self.op("Transpose", value, perm=order)

    def move_axis(self, value: Value, source: int, destination: int) -> Value:
        order = list(range(rank(value)))
        order.insert(positive_axis(destination, value), order.pop(source))
        return self.transpose(value, order)

    def slice(self, value: Value, axis: int, start: int | Value, end: int | Value = END) -> Value:
        return self.op("Slice", value, self.integers(start), self.integers(end), [axis])

    def pick(self, value: Value, axis: int, index: int) -> Value:
        """One position along an axis, which goes."""
        return self.op("Gather", value, np.int64(index), axis=axis)

    def stack(self, values: Sequence[Value], axis: int) -> Value:
        return self.op("Concat", *(self.unsqueeze(value, [axis]) for value in values), axis=axis)

    def count_to(self, stop: Scalar) -> Value:
        return self.op("Range", np.int64(0), self.scalar(stop, DataType.INT64), np.int64(1))

    def owners(self, counts: Value, total: Value) -> Value:
        """For each of `total` items in a row, the index of its group, given the groups' sizes as int64."""
        places, ends = self.unsqueeze(self.count_to(total), [1]), self.op("CumSum", counts, np.int64(0))
        return self.op("ReduceSum", self.cast(self.op("GreaterOrEqual", places, ends), DataType.INT64), [1], keepdims=0)

    def _values(self, operands: Sequence[Operand]) -> list[Value | None]:
        like = next((operand.dtype for operand in reversed(operands) if isinstance(operand, Value)), None)
        values: list[Value | None] = []
        for operand in operands:
            if operand is None or isinstance(operand, Value):
                values.append(operand)
            elif isinstance(operand, np.ndarray | np.generic):
                values.append(self.constant(operand))
            else:
                values.append(self.constant(operand, DataType.INT64 if isinstance(operand, Sequence) else like))
        while values and values[-1] is None:
            values.pop()
        return values


def _infer(node: ir.Node) -> None:
    types, data = {}, {}
    for value in filter(None, node.inputs):
        assert value.name is not None
        types[value.name] = ir.serde.serialize_value(value).type
        if value.const_value is not None and value.const_value.size <= SMALL:
            data[value.name] = ir.serde.serialize_tensor(value.const_value)
    proto = ir.serde.serialize_node(node)
    inferred = onnx.shape_inference.infer_node_outputs(_schema(node.op_type), proto, types, data, None, _OPSET_IMPORTS)
    for value in node.outputs:
        if value.name in inferred:
            value.type = ir.serde.deserialize_type_proto_for_type(inferred[value.name])
            value.shape = ir.serde.deserialize_type_proto_for_shape(inferred[value.name])
