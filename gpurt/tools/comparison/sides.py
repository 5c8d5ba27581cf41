"""One way of running a model, as it is or with its inner values as further outputs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from gpurt.build import settings as options
from gpurt.build.settings import Settings
from gpurt.frontends import read_model
from gpurt.graph.edit import ORIGIN, captured, is_port, subgraphs, walk
from gpurt.graph.facts import FLOAT32, FLOATS, facts
from gpurt.model import HALF_TYPES, Model, optimize_with


@dataclass(frozen=True)
class Tap:
    """A value of the model's file that is still computed once the graph is optimised."""

    value: str
    layer: str  # The name that `keep_fp32` takes.
    op: str
    parents: frozenset[str]  # The nearest such values that it is made from.


@dataclass(frozen=True)
class Watched:
    """The model's outputs are followed by one for each tap."""

    model: Model
    taps: list[Tap]
    output_parents: list[frozenset[str]]
    lowerable: list[str]  # The layers that compute in less than float32, in running order.


@dataclass(frozen=True)
class Side:
    source: str
    settings: Settings

    @property
    def is_simulated(self) -> bool:
        """NumPy can round as a GPU does, so an overflow can be found without one."""
        settings = self.settings
        return settings.gpu is None and settings.backend == "native" and settings.precision in HALF_TYPES

    @property
    def precision(self) -> str:
        return options.precision_used(self.settings, imagines_gpu=self.is_simulated)

    def __str__(self) -> str:
        gpu = self.settings.gpu
        device = "cpu" if gpu is None else f"cuda:{gpu.index}"
        return f"{device}, {self.settings.backend}, {self.precision}{' (simulated)' * self.is_simulated}"

    def keeping(self, layers: Collection[str]) -> "Side":
        return replace(self, settings=replace(self.settings, fp32_layers=self.settings.fp32_layers | set(layers)))

    def load(self, exposing: Sequence[str] = ()) -> Model:
        model = read_model(self.source)
        values = {value.name: value for node in model.graph for value in node.outputs}
        for name in exposing:
            _expose(model.graph, values[name], to_float32=False)
        if not self.is_simulated:
            return Model(model, self.settings)
        self._optimize(model)
        return self._as_it_is(model)

    def watch(self) -> Watched:
        """Values are exposed after the rewrites, so that they are those of the graph that really runs."""
        model = read_model(self.source)
        graph = model.graph
        for value in (value for node in graph for value in node.outputs if value.name):
            value.meta[ORIGIN] = value.name
        is_optimized = self.settings.backend != "onnxruntime"
        if is_optimized:
            self._optimize(model)
        lowerable = [node.name or "" for node in walk(graph) if _is_lowered(node) and not is_port(node)]
        outputs = list(graph.outputs)
        nearest: dict[ir.Value, frozenset[str]] = {}
        taps: dict[str, Tap] = {}
        for node in list(graph):
            reads = [*node.inputs, *(value for body in subgraphs(node).values() for value in captured(body))]
            parents = frozenset[str]().union(*(nearest.get(value, ()) for value in reads if value is not None))
            for value in node.outputs:
                known, origin = facts(value), value.meta.get(ORIGIN)
                is_data = known.content is None and node.op_type not in ("Constant", "Shape", "Size")
                is_made = bool(value.uses()) or value.is_graph_output()
                nearest[value] = parents if is_data else frozenset()
                if origin and origin not in taps and is_data and is_made and (known.dtype or not is_optimized):
                    taps[origin], nearest[value] = (
                        Tap(origin, node.name or "", node.op_type, parents),
                        frozenset([origin]),
                    )
                    _expose(graph, value, to_float32=known.dtype in HALF_TYPES.values())
        return Watched(
            self._as_it_is(model) if is_optimized else Model(model, self.settings),
            list(taps.values()),
            [nearest.get(value, frozenset()) for value in outputs],
            list(dict.fromkeys(lowerable)),
        )

    def _optimize(self, model: ir.Model) -> None:
        names = [value.name for value in model.graph.outputs]
        options.check_quantized(model, self.settings.precision, self.settings.calibration)
        optimize_with(model, self.settings, self.precision, for_gpu=self.settings.gpu is not None or self.is_simulated)
        for value, name in zip(model.graph.outputs, names, strict=True):
            value.name = name

    def _as_it_is(self, model: ir.Model) -> Model:
        model.producer_name = "gpurt"
        return Model(model, replace(self.settings, calibration=None, is_lowered=True))


def _is_lowered(node: ir.Node) -> bool:
    types = {facts(value).dtype for value in (*node.inputs, *node.outputs) if value is not None}
    is_quantized = "Integer" in node.op_type or "uantizeLinear" in node.op_type
    return is_quantized or (node.op_type != "Cast" and not types.isdisjoint(set(FLOATS) - {FLOAT32}))


def _expose(graph: ir.Graph, value: ir.Value, *, to_float32: bool) -> None:
    node = ir.node("Cast", [value], {"to": int(ir.DataType.FLOAT)}) if to_float32 else ir.node("Identity", [value])
    node.outputs[0].name = f"gpurt.tap.{len(graph.outputs)}"
    graph.append(node)
    graph.outputs.append(node.outputs[0])
