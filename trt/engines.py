"""From a graph and its inputs' profiles to serialised engines. No engine is loaded here, so RTX needs no GPU."""

import hashlib
import platform
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir
from google.protobuf.message import EncodeError

from gpurt.device import Device
from gpurt.graph.dims import Dim
from gpurt.graph.extract import extract
from gpurt.graph.facts import BFLOAT16, FLOAT16, facts
from gpurt.graph.shape_rules import QUANTIZING
from gpurt.support.errors import Error
from gpurt.support.specs import Profile
from gpurt.trt import attention, turing
from gpurt.trt.builder import Network, Recipe
from gpurt.trt.cache import EngineFolder, UserCache
from gpurt.trt.library import EngineError, Library
from gpurt.trt.options import TensorRtOptions
from gpurt.trt.partition import Partition, Subgraph
from gpurt.trt.ranges import Box, Range, open_axes
from gpurt.trt.report import BuildReport, EngineSummary


@dataclass(frozen=True)
class Parsed:
    """A subgraph that TensorRT's parser takes. The keys are the names in its ONNX."""

    network: Network
    digest: str
    inputs: dict[str, ir.Value]
    size_inputs: dict[str, ir.Value]
    outputs: dict[str, ir.Value]


@dataclass(frozen=True, eq=False)
class Built:
    nodes: Sequence[ir.Node]
    inputs: dict[str, ir.Value]
    size_inputs: dict[str, ir.Value]
    outputs: dict[str, ir.Value]
    profiles: Sequence[Mapping[str, Range]]
    key: str
    content: bytes
    summary: EngineSummary


def missing_range(graph: ir.Graph, profile: Mapping[str, Profile]) -> str | None:
    """Why the profile does not bound every input, if it does not."""
    for value in graph.inputs:
        if facts(value).shape is None:
            return f"the input {value.name!r} is no tensor of a known rank"
    limits = Box.of(graph, profile).limits
    for value, axis, symbol in open_axes(graph):
        if symbol not in limits:
            return f"axis {axis} of the input {value.name!r} is open, and no profile gives its range"
    return None


class EngineMaker:
    """`boxes` has the profiles that bound every input, and `gap` says what another one lacks."""

    def __init__(
        self,
        library: Library,
        graph: ir.Graph,
        profiles: Sequence[Mapping[str, Profile]],
        options: TensorRtOptions,
        device: Device | None,
        allows_tf32: bool,
    ) -> None:
        self._library, self._options, self._device, self._allows_tf32 = library, options, device, allows_tf32
        gaps = [(missing_range(graph, profile), profile) for profile in profiles or [{}]]
        self.gap = next((gap for gap, _ in gaps if gap), None)
        self.boxes = [Box.of(graph, profile) for gap, profile in gaps if not gap]
        self._for_turing = library.is_rtx and device is not None and device.capability == turing.CAPABILITY
        self.graph, self.partition = graph, Partition(graph, options, for_turing=self._for_turing)
        self.order: list[ir.Node] = []  # These four are filled in by `make`.
        self.conditions: list[Dim] = []
        self.narrowed: list[Box] = []
        self.failures: list[str] = []
        folder = options.cache_dir
        self._cache = UserCache.for_user("engines") if folder is None else EngineFolder(Path(folder))

    def claim(self) -> dict[Subgraph, Parsed]:
        """The subgraphs that are to become engines. Nothing is built."""
        if self.boxes:
            return self._parse_all()
        assert self.gap is not None
        while subgraphs := self.partition.subgraphs():
            self._decline((node for subgraph in subgraphs for node in subgraph.nodes), self.gap)
        return {}

    def make(self) -> list[Built]:
        """A subgraph that fails is left out, with its reason in the partition."""
        parsed = self.claim()
        if not self.boxes:
            return []
        self.order, self.conditions = self.partition.order(), self.partition.conditions()
        self.narrowed = [box.narrowed(self.conditions) for box in self.boxes]
        engines = []
        for number, subgraph in enumerate(list(parsed), 1):
            try:
                engines.append(
                    self._build(subgraph, parsed.pop(subgraph), f"engine {number} ({len(subgraph.nodes)} ops)")
                )
            except EngineError as error:
                self.fail(subgraph.nodes, error)
        return engines

    def fail(self, nodes: Iterable[ir.Node], error: Error) -> None:
        """For a subgraph that the parser took, whose loss is worth a warning."""
        self.failures.append(str(error).rstrip("."))
        self._decline(nodes, self.failures[-1])

    def _decline(self, nodes: Iterable[ir.Node], reason: str) -> None:
        self.partition.reasons |= dict.fromkeys(nodes, reason)

    def report(self, engines: Sequence[Built]) -> BuildReport:
        report = BuildReport(self._library.name, [engine.summary for engine in engines])
        for node, reason in self.partition.reasons.items():
            report.native.setdefault(reason, Counter())[node.op_type] += 1
        return report

    def _parse_all(self) -> dict[Subgraph, Parsed]:
        """Each refusal changes the subgraphs, and the parser may stop at its first, so this goes on until none."""
        parsed: dict[Subgraph, Parsed] = {}
        while True:
            subgraphs = self.partition.subgraphs()
            parsed = {each: found for each in subgraphs if (found := parsed.get(each) or self._parse(each))}
            if len(parsed) == len(subgraphs):
                return parsed

    def _parse(self, subgraph: Subgraph) -> Parsed | None:
        written = extract(subgraph.nodes, subgraph.outputs, {"Attention": attention.spell})
        try:
            model = written.model.SerializeToString()
            network = Network(self._library, model)
        except (EncodeError, ValueError):
            self._decline(subgraph.nodes, "its subgraph passes the 2 GiB that an ONNX message can hold")
            return None
        except EngineError as error:
            self._decline(subgraph.nodes, str(error))
            return None
        for index, text in network.errors.items():
            nodes = [written.origins[index]] if 0 <= index < len(written.origins) else subgraph.nodes
            self._decline(nodes, f"TensorRT's parser refuses it: {text}")
        sizes = {name: value for name, value in written.inputs.items() if name in network.size_inputs}
        unbounded = {value for value in sizes.values() if facts(value).content is None}
        readers = [node for node in subgraph.nodes if not unbounded.isdisjoint(node.inputs)]
        self._decline(readers, "TensorRT needs a range for the values of its input, which depend on data")
        if network.errors or readers:
            return None
        inputs = {name: value for name, value in written.inputs.items() if name not in sizes}
        return Parsed(network, hashlib.sha256(model).hexdigest(), inputs, sizes, written.outputs)

    def _build(self, subgraph: Subgraph, parsed: Parsed, title: str) -> Built:
        profiles = [_ranges(parsed, box) for box in self.narrowed]
        profiles = [each for index, each in enumerate(profiles) if each not in profiles[:index]]
        library, device = self._library, self._device
        recipe = Recipe(profiles, self._allows_tf32, self._options.workspace_bytes or None, self._for_turing)
        gpu = None if library.is_rtx or device is None else (device.name, device.capability)
        identity = (parsed.digest, recipe, library.name, gpu, sys.platform, platform.machine())
        key = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
        content = cached = self._cache.read(key)
        if content is None:
            content = parsed.network.build(recipe, title)
            self._cache.write(key, content)
        summary = EngineSummary(
            Counter(node.op_type for node in subgraph.nodes),
            _precision(subgraph.nodes, self._allows_tf32),
            len(content),
            cached is not None,
            self._cache.path(key, content) if isinstance(self._cache, EngineFolder) else None,
        )
        return Built(subgraph.nodes, parsed.inputs, parsed.size_inputs, parsed.outputs, profiles, key, content, summary)


def _ranges(parsed: Parsed, box: Box) -> dict[str, Range]:
    ranges = {name: box.range_of(facts(value).shape or (), is_shape=True) for name, value in parsed.inputs.items()}
    for name, value in parsed.size_inputs.items():
        ranges[name] = box.range_of(list(np.asarray(facts(value).content).ravel()), is_shape=False)
    return ranges


def _precision(nodes: Sequence[ir.Node], allows_tf32: bool) -> str:
    """The lowest in the subgraph. A strongly typed engine computes in the graph's own types."""
    types = {facts(value).dtype for node in nodes for value in node.outputs}
    floats = "bf16" if BFLOAT16 in types else "fp16" if FLOAT16 in types else "tf32" if allows_tf32 else "fp32"
    return f"{floats} with Q/DQ" if any(node.op_type in QUANTIZING for node in nodes) else floats
