"""TensorRT's parser and builder, from a subgraph's ONNX to a serialised engine."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpurt.trt.library import Library, attempt, one_line
from gpurt.trt.ranges import Range

PROGRESS_SECONDS = 10.0


@dataclass(frozen=True)
class Recipe:
    """All that decides an engine, besides its ONNX and the library."""

    profiles: Sequence[Mapping[str, Range]]
    allows_tf32: bool
    workspace_bytes: int | None
    for_turing: bool  # An engine for RTX suits every later GPU, but compute capability 7.5 needs one of its own.


class Network:
    """A parsed model. `errors` gives TensorRT's reason for each node that it refuses, by index: -1 is the whole."""

    def __init__(self, library: Library, model: bytes) -> None:
        self._library, api = library, library.api
        with attempt("parse it") as step:
            self._builder = library.start(api.Builder)
            self._network = self._builder.create_network(1 << int(api.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
            step.require(self._network is not None, "create_network")
            self._parser = parser = api.OnnxParser(self._network, library.logger)  # It owns the weights.
            self.errors: dict[int, str] = {}
            if not parser.parse(model):
                for error in map(parser.get_error, range(parser.num_errors)):
                    # For an op that it lacks altogether, the parser quotes only a failed assertion.
                    text = "unsupported op" if error.desc() == "false" else one_line(error.desc())
                    self.errors.setdefault(error.node(), text)
                step.require(bool(self.errors), "parse")
            inputs = [self._network.get_input(index) for index in range(self._network.num_inputs)]
            self.size_inputs = set() if self.errors else {each.name for each in inputs if each.is_shape_tensor}

    def build(self, recipe: Recipe, title: str) -> bytes:
        api = self._library.api
        with attempt("build it") as step:
            config = self._builder.create_builder_config()
            (config.set_flag if recipe.allows_tf32 else config.clear_flag)(api.BuilderFlag.TF32)
            if recipe.workspace_bytes:
                config.set_memory_pool_limit(api.MemoryPoolType.WORKSPACE, recipe.workspace_bytes)
            if recipe.for_turing:
                config.num_compute_capabilities = 1
                step.require(config.set_compute_capability(api.ComputeCapability.SM75, 0), "set_compute_capability")
            for ranges in recipe.profiles:
                profile = self._builder.create_optimization_profile()
                for name, each in ranges.items():
                    set_range = profile.set_shape_input if name in self.size_inputs else profile.set_shape
                    set_range(name, each.min, each.opt, each.max)
                step.require(config.add_optimization_profile(profile) >= 0, "add_optimization_profile")
            config.progress_monitor = monitor = _progress_monitor(api, title)
            engine = self._builder.build_serialized_network(self._network, config)
            if monitor.was_interrupted:
                raise KeyboardInterrupt
            step.require(engine is not None, "build_serialized_network")
            return bytes(engine)


def _progress_monitor(api: Any, title: str) -> Any:
    start = time.monotonic()

    class Monitor(api.IProgressMonitor):
        was_interrupted = False
        last_report = start

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            self.step_complete(phase, 0)

        def phase_finish(self, phase: str) -> None:
            """A phase's end needs no line of its own."""

        def step_complete(self, phase: str, step: int) -> bool:
            try:
                if (now := time.monotonic()) - self.last_report >= PROGRESS_SECONDS:
                    self.last_report = now
                    # At the level that shows when logging has not been set up.
                    logging.getLogger("gpurt").warning(
                        "TensorRT is building %s: %s, %.0f s.", title, phase, now - start
                    )
            except KeyboardInterrupt:  # TensorRT would swallow it.
                self.was_interrupted = True
            return not self.was_interrupted

    return Monitor()
