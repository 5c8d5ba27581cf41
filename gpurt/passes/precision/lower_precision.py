"""Runs GEMMs and convolutions in a 16-bit type, and lets the ops after them stay in it, unless `needs` objects.

Everything else gets float32 back: sums, powers, exponentials and masks. A cast beside an elementwise op or a GEMM
costs nothing, as it is fused into that kernel.
"""

from collections.abc import Callable, Container, Iterator
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from gpurt.graph.edit import apply, is_port, new_constant, walk
from gpurt.graph.facts import FLOAT32, INEXACT, Operation, constant, facts
from gpurt.graph.quantization import dequantizer
from gpurt.graph.shapes.inference import has_exact_shapes
from gpurt.passes.precision.layers import DEQUANTIZED, GEMMS, MOVES, NORMS
from gpurt.passes.precision.needs import Need, Needs

_WHY_KEPT = "gpurt.float32"  # In a node's metadata_props.
_FOLLOWERS = {
    *("Abs", "Add", "Clip", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Max", "Min", "Mish", "Mul"),
    *("Neg", "PRelu", "Relu", "Sigmoid", "Softmax", "Sub", "Sum", "Swish", "Tanh", "Where"),
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMean", "ReduceMin", "Resize"),
    *MOVES,
    *NORMS,
}
_TAKE_ANY_FLOAT = {"ArgMax", "ArgMin", "Cast", "Shape", "Size"}
_DATA_INPUTS = {"Attention": 3, "Resize": 1}  # The later ones are masks and coordinates.
_MOST_NAMED = 6


def lower_precision(
    graph: ir.Graph,
    half_type: np.dtype,
    fp32_ops: Container[str],
    fp32_layers: Container[str] = (),
    widens_results: bool = True,
) -> None:
    """`widens_results` allows gpurt's own attribute `output_dtype` on a product, which other runtimes do not know."""

    def is_named(node: ir.Node) -> bool:
        return node.op_type in fp32_ops or node.name in fp32_layers

    _Lowering(Needs(graph, half_type), half_type, is_named, widens_results).run(graph)


def describe_kept(graph: ir.Graph) -> Iterator[str]:
    """Lines for `explain()`."""
    kept: dict[str, dict[str, None]] = {}
    for node in walk(graph):
        if why := node.metadata_props.get(_WHY_KEPT):
            kept.setdefault(why, {})[f"{node.op_type} {node.name!r}"] = None
    for why, names in kept.items():
        others = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        yield f"{why}: {', '.join(list(names)[:_MOST_NAMED])}{others}"


class _Lowering:
    def __init__(
        self, needs: Needs, half_type: np.dtype, is_named: Callable[[ir.Node], bool], widens_results: bool
    ) -> None:
        self._needs, self._half_type, self._is_named, self._widens_results = needs, half_type, is_named, widens_results
        self._lowered: set[ir.Value] = set()  # The model has these as float32.
        self._casts: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}

    def run(self, graph: ir.Graph) -> None:
        for node in list(walk(graph)):
            if node.op_type not in _TAKE_ANY_FLOAT:
                self._lower(node)
        for value in self._lowered:
            value.meta["facts"] = replace(facts(value), dtype=self._half_type)

    def _lower(self, node: ir.Node) -> None:
        floats = {i: value for i, value in enumerate(node.inputs) if value and facts(value).dtype == FLOAT32}
        data = {i: value for i, value in floats.items() if i < _DATA_INPUTS.get(node.op_type, len(node.inputs))}
        operands = list(data.values())
        is_candidate = bool(data) and _can_run_in_half(node, operands)
        need = self._need(node, operands) if is_candidate else None
        widens = need is not None and need.only_result and self._widens_results and len(node.inputs) == 2
        variable = [value for value in operands if value.const_value is None]
        follows = bool(variable) and self._lowered.issuperset(variable)
        lowers = is_candidate and need is None and (node.op_type in GEMMS or follows)
        if need is not None and node.op_type not in MOVES and (follows or node.op_type in GEMMS or need.is_for_chain):
            node.metadata_props[_WHY_KEPT] = f"{'Results' if widens else 'Kept'} in float32, because {need.why}"
        for index, value in floats.items():
            if (value in self._lowered) != ((lowers or widens) and index in data):
                node.replace_input_with(index, self._converted(value, node))
                if value.const_value is not None and not value.uses():  # So that each weight is freed in turn.
                    del self._casts[value, node.graph]
        outputs = node.outputs[:1] if node.op_type in NORMS else node.outputs  # Statistics keep their type.
        results = [value for value in outputs if facts(value).dtype == FLOAT32]
        if widens:
            node.attributes["output_dtype"] = ir.AttrInt64("output_dtype", int(ir.DataType.FLOAT))
        elif lowers:
            self._lowered.update(results)
        elif results and results[0].meta.get(DEQUANTIZED) and not self._is_named(node):
            self._continue_in_half(results[0], rounds=False)
        elif node.op_type in NORMS and results and is_candidate and need is None:
            self._continue_in_half(results[0])

    def _need(self, node: ir.Node, operands: list[ir.Value]) -> Need | None:
        return Need("that was asked for") if self._is_named(node) else self._needs.of(node, operands)

    def _converted(self, value: ir.Value, user: ir.Node) -> ir.Value:
        """The value in the other of the two types."""
        key = (value, user.graph)
        if key not in self._casts:
            dtype = FLOAT32 if value in self._lowered else self._half_type
            if (array := constant(value)) is not None:
                self._casts[key] = new_constant(array.astype(dtype), value.name)
            else:
                self._casts[key] = apply(user, "Cast", value, to=int(ir.DataType.from_numpy(dtype)))
        return self._casts[key]

    def _continue_in_half(self, normalised: ir.Value, *, rounds: bool = True) -> None:
        """A norm's result is small, so a float32 trunk, such as a sum of embeddings, can end at it."""
        users, node = list(normalised.uses()), normalised.producer()
        assert node is not None and node.graph is not None
        if any(is_port(user) for user, _ in users):
            return
        cast = ir.node("Cast", [normalised], {"to": int(ir.DataType.from_numpy(self._half_type))}, name=node.name)
        if not rounds:  # Between two quantisations it would only cost time and accuracy.
            cast.metadata_props[INEXACT] = "1"
        node.graph.insert_after(node, cast)
        cast.outputs[0].meta["facts"] = facts(normalised)
        self._needs.magnitudes.copy(normalised, cast.outputs[0])
        self._lowered.add(cast.outputs[0])
        for user, index in users:
            user.replace_input_with(index, cast.outputs[0])


def _can_run_in_half(node: ir.Node, operands: list[ir.Value]) -> bool:
    if is_port(node) or not has_exact_shapes(node):
        return False
    if node.op_type in GEMMS:  # TensorRT finds no int8 layer behind a cast.
        return not all(dequantizer(value)[0] is not None for value in operands[:2])
    return node.op_type in _FOLLOWERS or (node.op_type == "Div" and Operation(node).constant(1) is not None)
