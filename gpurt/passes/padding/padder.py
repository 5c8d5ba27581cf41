"""What the rewrites of single ops share: the counts so far, and ways to add nodes that work on padded tensors.

A value of the model keeps its true shape, which holds symbols for counts. Its padded twin has that shape's bounds.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from gpurt.graph.counts import FORMULAS, ON_DEVICE, REFIT, SIZES, STANDS_FOR, Formulas
from gpurt.graph.dims import Dim, Expression, Shape, Symbol, is_static, maximum, symbols_in
from gpurt.graph.edit import new_constant
from gpurt.graph.facts import INT64, Operation, facts, requirements
from gpurt.graph.shapes.assumptions import Assumption
from gpurt.graph.shapes.inference import infer_node
from gpurt.passes.padding.ranges import Range, range_of

Operand: TypeAlias = ir.Value | np.ndarray | None
_LONGEST_STORED_RANGE = 1 << 17  # A longer one is made in each call.
_MOST_COUNTS_AT_ONCE = 128


class NeedsTheHostError(Exception):
    """A node cannot work on padded tensors. The message says why."""


def shape_of(value: ir.Value) -> Shape:
    if (shape := facts(value).shape) is None:
        raise NeedsTheHostError("its sizes cannot be worked out before it runs")
    return shape


def ints(*numbers: int) -> np.ndarray:
    return np.array(numbers, INT64)


class Padder:
    def __init__(self) -> None:
        self.node: ir.Node  # New nodes go before this one, and do its work.
        self.counts: dict[Symbol, ir.Value] = {}
        self.twins: dict[ir.Value, ir.Value] = {}
        self.taken: Dim = 1  # In a branch that runs in any case: whether it is the one that the model takes.
        self.added: list[ir.Node] = []
        self._ranges: dict[Symbol, Range] = {}
        self._made: dict[Hashable, ir.Value] = {}

    def forget_counts(self) -> None:
        """The host has read them."""
        for table in (self.counts, self.twins, self._ranges, self._made):
            table.clear()

    def new_count(self, value: ir.Value, most: Dim | None, *, signed: bool = False) -> Dim:
        symbol = Symbol(f"count of {self.node.name}", is_element=signed)
        self.counts[symbol], self._ranges[symbol] = value, (None if signed else 0, most)
        return symbol.dim

    def count_held_by(self, value: ir.Value, most: Dim) -> Dim:
        known = [symbol.dim for symbol, held in self.counts.items() if held is value]
        return known[0] if known else self.new_count(value, most)

    def is_counted(self, *sizes: Dim) -> bool:
        return not self.counts.keys().isdisjoint(symbols_in(sizes))

    def has_counted_content(self, value: ir.Value) -> bool:
        return (content := facts(value).content) is not None and self.is_counted(*content.flat)

    def involves_counts(self, value: ir.Value | None) -> bool:
        return value is not None and (value in self.twins or self.has_counted_content(value))

    def counted_axes(self, shape: Shape) -> list[int]:
        return [axis for axis, size in enumerate(shape) if self.is_counted(size)]

    def bound(self, size: Dim) -> Dim:
        if not self.is_counted(size):
            return size
        if (most := range_of(size, self._ranges)[1]) is None:
            raise NeedsTheHostError("the size of its result has no bound")
        return maximum(most, 0)

    def bounds(self, shape: Iterable[Dim]) -> Shape:
        return tuple(map(self.bound, shape))

    def add(
        self,
        op_type: str,
        inputs: Sequence[Operand],
        *,
        outputs: int = 1,
        formulas: Formulas | None = None,
        **attributes: Any,
    ) -> ir.Node:
        values = [new_constant(each) if isinstance(each, np.ndarray) else each for each in inputs]
        node = ir.node(op_type, values, attributes, num_outputs=outputs, name=self.node.name)
        node.meta.update({STANDS_FOR: self.node.meta[STANDS_FOR], ON_DEVICE: True, FORMULAS: formulas})
        if op_type == self.node.op_type:
            node.metadata_props.update(self.node.metadata_props)
        assert self.node.graph is not None
        self.node.graph.insert_before(self.node, node)
        self.added.append(node)
        infer_node(node)
        # They speak of bounds, which the model knows nothing of. Its own are checked once the counts are known.
        requirements(node)[:] = [Assumption(each.holds, node, each.need) for each in requirements(node)]
        return node

    def op(self, op_type: str, *inputs: Operand, **attributes: Any) -> ir.Value:
        return self.add(op_type, inputs, **attributes).outputs[0]

    def again(self, *inputs: Operand, **changes: Any) -> Sequence[ir.Value]:
        """The node's own op, on other inputs."""
        arguments = {"outputs": len(self.node.outputs), **self.node.attributes, **changes}
        return self.add(self.node.op_type, inputs, **arguments).outputs

    def once(self, key: Hashable, make: Callable[[], ir.Value]) -> ir.Value:
        found = self._made.get(key)
        if found is None or ((maker := found.producer()) is not None and maker.graph is None):
            found = self._made[key] = make()
        return found

    def twin(self, value: ir.Value) -> ir.Value:
        """What kernels read in the value's place."""
        if self.has_counted_content(value):
            known = facts(value)
            assert known.dtype is not None
            return self.sizes(known.content, known.dtype)
        return self.twins.get(value, value)

    def twins_of(self, operation: Operation) -> list[ir.Value | None]:
        return [None if value is None else self.twin(value) for value in operation.node.inputs]

    def sizes(self, dims: Any, dtype: np.dtype = INT64) -> ir.Value:
        """A tensor of a `Dim`, or of an array of them."""
        array = np.array(dims, dtype=object)
        if is_static(array.flat):
            return new_constant(array.astype(INT64).astype(dtype))
        first = array.flat[0]
        if array.shape == () and dtype == INT64 and isinstance(first, Expression) and first.atom in self.counts:
            return self.counts[first.atom]
        counts = sorted(symbols_in(array.flat) & self.counts.keys(), key=lambda symbol: symbol.serial)
        if len(counts) > _MOST_COUNTS_AT_ONCE and array.size > 1:
            halves = (self.sizes(half, dtype) for half in np.array_split(array.ravel(), 2))
            return self.reshape(self.op("Concat", *halves, axis=0), array.shape)
        inputs, formulas = [self.counts[symbol] for symbol in counts], Formulas(counts, array, dtype)
        return self.once((*array.flat, array.shape, dtype), lambda: self.op(SIZES, *inputs, formulas=formulas))

    def count(self, size: Dim) -> ir.Value | None:
        """For a kernel that takes an axis with no count to be full."""
        return self.sizes(size) if self.is_counted(size) else None

    def reshape(self, x: ir.Value, shape: Sequence[Dim]) -> ir.Value:
        return x if shape_of(x) == tuple(shape) else self.op("Reshape", x, self.sizes(shape), allowzero=1)

    def fit(self, x: ir.Value, shape: Sequence[Dim]) -> ir.Value:
        """With its padding grown or cut to the bounds of that shape."""
        wanted = self.bounds(shape)
        return x if shape_of(x) == wanted else self.op(REFIT, x, formulas=Formulas((), np.array(wanted, object)))

    def places(self, size: Dim, trailing: int = 0) -> ir.Value:
        """0, 1, 2... up to the size's bound, with further axes of size 1."""
        bound = self.bound(size)

        def make() -> ir.Value:
            if isinstance(bound, int) and bound <= _LONGEST_STORED_RANGE:
                return new_constant(np.arange(bound, dtype=INT64))
            return self.op("Range", np.array(0), self.sizes(bound), np.array(1))

        return self.reshape(self.once(("places", bound), make), (bound, *[1] * trailing))

    def masked(self, x: ir.Value, shape: Shape, axes: Iterable[int], filling: float) -> ir.Value:
        """A padded tensor of that true shape, with `filling` in the padding of these axes."""
        for axis in axes:
            if self.is_counted(shape[axis]):
                # At the full shape, the comparison joins the kernel that reads it.
                places = self.op("Expand", self.places(shape[axis], len(shape) - 1 - axis), self.sizes(shape_of(x)))
                is_used = self.op("Less", places, self.sizes(shape[axis]))
                x = self.op("Where", is_used, x, np.array(filling, facts(x).dtype))
        return x

    def take(self, x: ir.Value, axis: int, positions: ir.Value, count: Dim) -> ir.Value:
        """The slices at the first `count` of some positions in the padded tensor."""
        return self.op("Gather", x, positions, self.sizes(count * self.taken), axis=axis, padded_axis=0)
