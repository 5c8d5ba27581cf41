"""What a server must know of a model, found without compiling it. It holds no weights, and pickles."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpurt.build.lower import lower
from gpurt.build.settings import Settings, choose_settings
from gpurt.frontends import read_model
from gpurt.graph.dims import Dim, Shape, Symbol, evaluate, symbols_in
from gpurt.graph.edit import subgraphs
from gpurt.graph.facts import facts
from gpurt.model import load
from gpurt.runtime.inputs import Signature
from gpurt.support.errors import Error
from gpurt.support.specs import Spec
from gpurt.tools.serving.rows import why_rows_may_mix

Arrays = dict[str, np.ndarray]
LOAD_OPTIONS = tuple(inspect.signature(load).parameters)[1:]


@dataclass(frozen=True)
class Outline:
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    input_sizes: Mapping[str, tuple[int | Symbol, ...] | None]  # A symbol's source is its input's name.
    output_sizes: Mapping[str, tuple[Dim | None, ...] | None]  # None for what the inputs' sizes do not settle.
    why_unbatched: str | None
    has_steady_work: bool = False  # Whether the inputs' sizes settle how long a call takes, whatever their values.

    def signature(self) -> Signature:
        shapes: list[Any] = list(self.input_sizes.values())  # It only compares open sizes.
        return Signature(self.inputs, shapes)

    def output_shape(self, name: str, inputs: Arrays) -> tuple[int, ...]:
        """For an output whose sizes are all settled."""
        sizes = [size for size in self.output_sizes[name] or () if size is not None]
        values = {symbol: inputs[str(symbol.source)].shape[symbol.index] for symbol in symbols_in(sizes)}
        return tuple(evaluate(size, values) for size in sizes)


def checked_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """`load`'s options, with a calibration in place of its file, which other machines may lack."""
    if unknown := [name for name in given if name not in LOAD_OPTIONS]:
        raise Error(f"No option is named {unknown[0]!r}. Those of gpurt.load are {', '.join(LOAD_OPTIONS)}.")
    found = {"device": "auto", "precision": "fp32", "backend": "native", **given}
    settings = _settings(found)
    if found["device"] not in ("auto", "cpu", "cuda"):
        raise Error(
            f"Expected device to be 'auto', 'cpu' or 'cuda', but found {found['device']!r}. Ray gives each worker its "
            "GPU: to choose among them, set CUDA_VISIBLE_DEVICES where Ray starts."
        )
    if found["backend"] == "tensorrt":
        if found["device"] == "cpu":
            raise Error('TensorRT needs a GPU, but the CPU was asked for. Use device="cuda", or backend="native".')
        found["device"] = "cuda"
    return found | {"calibration": settings.calibration}


def _settings(load_options: Mapping[str, Any]) -> Settings:
    """For the CPU, whichever device will run the model."""
    names = ("precision", "backend", "shapes", "keep_fp32", "calibration")
    return choose_settings("cpu", **{name: load_options[name] for name in names if name in load_options})


def outline_of(path: str | os.PathLike[str], load_options: Mapping[str, Any]) -> Outline:
    """Raises for a model, or for `checked_options`, that no device could load."""
    if load_options["backend"] == "onnxruntime":  # Only it knows what it takes.
        load(path, **{**load_options, "device": "cpu"})
    imported, settings = read_model(path), replace(_settings(load_options), backend="native")
    settings.check_against(imported.graph)
    inputs, outputs = imported.inputs, imported.outputs
    try:  # The workers say which layers were folded away, since that depends on their device.
        lowered = lower(imported, replace(settings, fp32_layers=frozenset()))
    except Error:
        if load_options["backend"] != "onnxruntime":
            raise
        unknown = dict.fromkeys(spec.name for spec in inputs), dict.fromkeys(spec.name for spec in outputs)
        return Outline(inputs, outputs, *unknown, "it has ops that only ONNX Runtime knows")
    graph, outputs = lowered.graph, lowered.outputs
    shapes = [facts(value).shape for value in graph.inputs]
    symbols = {symbol.dim: symbol for shape in shapes for symbol in symbols_in(shape or ())}
    input_sizes = {
        spec.name: None if shape is None else tuple(size if isinstance(size, int) else symbols[size] for size in shape)
        for spec, shape in zip(inputs, shapes, strict=True)
    }

    known = set(symbols.values())

    def settled(shape: Shape | None) -> tuple[Dim | None, ...] | None:
        return None if shape is None else tuple(size if symbols_in([size]) <= known else None for size in shape)

    output_sizes = {spec.name: settled(facts(value).shape) for spec, value in zip(outputs, graph.outputs, strict=True)}
    inner = (settled(facts(value).shape) for node in graph for value in node.outputs)
    is_steady = all(not node.domain and not subgraphs(node) for node in graph) and all(
        shape is not None and None not in shape for shape in inner
    )
    why_unbatched = why_rows_may_mix(graph, [spec.name for spec in outputs])
    names: dict[object, str] = {value: spec.name for spec, value in zip(inputs, graph.inputs, strict=True)}
    for symbol in symbols.values():
        symbol.source = names[symbol.source]
    return Outline(inputs, outputs, input_sizes, output_sizes, why_unbatched, is_steady)
