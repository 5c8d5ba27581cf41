"""One way of running a model, as it is or with its inner values as further outputs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from gpurt.build.assemble import assemble
from gpurt.build.lower import lower, with_new_outputs
from gpurt.build.settings import HALF_TYPES, Settings
from gpurt.build.stages import Built
from gpurt.frontends import Imported
from gpurt.graph.edit import ORIGIN, captured, is_port, subgraphs, walk
from gpurt.graph.facts import facts
from gpurt.kernels_cuda.launch.site import PORTABLE_TARGET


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

    model: Built
    taps: list[Tap]
    output_parents: list[frozenset[str]]
    lowerable: list[str]  # The layers that compute in less than float32, in running order.


@dataclass(frozen=True)
class Side:
    read: Callable[[], Imported]
    settings: Settings

    @property
    def is_simulated(self) -> bool:
        """NumPy can round as a GPU does, so an overflow can be found without one."""
        settings = self.settings
        return settings.gpu is None and settings.backend == "native" and settings.precision in HALF_TYPES

    @property
    def precision(self) -> str:
        return self._settings_used.precision_used

    @property
    def _settings_used(self) -> Settings:
        return replace(self.settings, device=PORTABLE_TARGET) if self.is_simulated else self.settings

    def __str__(self) -> str:
        gpu = self.settings.gpu
        device = "cpu" if gpu is None else f"cuda:{gpu.index}"
        return f"{device}, {self.settings.backend}, {self.precision}{' (simulated)' * self.is_simulated}"

    def keeping(self, layers: Collection[str]) -> "Side":
        return replace(self, settings=replace(self.settings, fp32_layers=self.settings.fp32_layers | set(layers)))

    def load(self, exposing: Sequence[str] = ()) -> Built:
        imported = self.read()
        values = {value.name: value for node in imported.graph for value in node.outputs}
        return self._load(imported, [values[name] for name in exposing])

    def _load(self, imported: Imported, exposing: Sequence[ir.Value]) -> Built:
        _expose(imported.graph, exposing)
        return assemble(lower(imported, self._settings_used))

    def watch(self) -> Watched:
        """Values are exposed after the rewrites, so that they are those of the graph that really runs."""
        imported = self.read()
        graph = imported.graph
        for value in (value for node in graph for value in node.outputs if value.name):
            value.meta[ORIGIN] = value.name
        lowered = None if self.settings.backend == "onnxruntime" else lower(imported, self._settings_used)
        lowerable = [node.name or "" for node in walk(graph) if _is_lowered(node) and not is_port(node)]
        outputs = list(graph.outputs)
        nearest: dict[ir.Value, frozenset[str]] = {}
        taps: dict[str, Tap] = {}
        exposed = []
        for node in graph:
            reads = [*node.inputs, *(value for body in subgraphs(node).values() for value in captured(body))]
            parents = frozenset[str]().union(*(nearest.get(value, ()) for value in reads if value is not None))
            for value in node.outputs:
                known, origin = facts(value), value.meta.get(ORIGIN)
                is_data = known.content is None and node.op_type not in ("Constant", "Shape", "Size")
                is_made = bool(value.uses()) or value.is_graph_output()
                nearest[value] = parents if is_data else frozenset()
                if origin and origin not in taps and is_data and is_made and (known.dtype or lowered is None):
                    taps[origin] = Tap(origin, node.name or "", node.op_type, parents)
                    nearest[value] = frozenset([origin])
                    exposed.append(value)
        if lowered is not None:
            _expose(graph, exposed)
        return Watched(
            self._load(imported, exposed) if lowered is None else assemble(with_new_outputs(lowered)),
            list(taps.values()),
            [nearest.get(value, frozenset()) for value in outputs],
            list(dict.fromkeys(lowerable)),
        )


def _is_lowered(node: ir.Node) -> bool:
    types = {facts(value).dtype for value in (*node.inputs, *node.outputs) if value is not None}
    is_quantized = "Integer" in node.op_type or "uantizeLinear" in node.op_type
    return is_quantized or (node.op_type != "Cast" and not types.isdisjoint(HALF_TYPES.values()))


def _expose(graph: ir.Graph, values: Sequence[ir.Value]) -> None:
    for value in values:
        if facts(value).dtype in HALF_TYPES.values():
            graph.append(cast := ir.node("Cast", [value], {"to": int(ir.DataType.FLOAT)}))
            value = cast.outputs[0]
        graph.append(port := ir.node("Identity", [value]))
        port.outputs[0].name = f"gpurt.tap.{len(graph.outputs)}"
        graph.outputs.append(port.outputs[0])
