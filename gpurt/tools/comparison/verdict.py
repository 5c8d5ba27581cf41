"""The comparison itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpurt.model import Model
from gpurt.tools.comparison.distance import TOLERANCES, Distance, distance
from gpurt.tools.comparison.search import small_sufficient_set
from gpurt.tools.comparison.sides import Side, Tap, Watched

_FP16_LIMITS = np.finfo(np.float16)


@dataclass
class Verdict:
    tolerance: float
    outputs: dict[str, Distance]
    layers: dict[Tap, Distance] = field(default_factory=dict)
    first_wrong: Tap | None = None
    keep_fp32: list[str] | None = None
    cured: dict[str, Distance] | None = None  # The outputs, with those layers kept.

    def accepts(self, outputs: Mapping[str, Distance]) -> bool:
        return not any(each.exceeds(self.tolerance) for each in outputs.values())

    @property
    def agrees(self) -> bool:
        return self.accepts(self.outputs)


def _results(model: Model, inputs: Mapping[str, Any]) -> list[Any]:
    results = model(**inputs)
    return list(results) if isinstance(results, tuple) else [results]


def compare(
    subject: Side,
    reference: Side,
    inputs: Mapping[str, Any],
    tolerance: float | None,
    *,
    searches: bool,
    announce: Callable[[str], None],
) -> Verdict:
    """Outputs are judged on the model as it loads: exposing a value stops its kernel from being fused."""
    if tolerance is None:
        tolerance = max(TOLERANCES[subject.precision], TOLERANCES[reference.precision])
    announce("Running each layer")
    watched = subject.watch()
    count = len(watched.output_parents)
    names = [spec.name for spec in watched.model.outputs[:count]]
    expected = _results(reference.load([tap.value for tap in watched.taps]), inputs)
    inner = map(distance, _results(watched.model, inputs)[count:], expected[count:])
    layers = dict(zip(watched.taps, inner, strict=True))
    del expected[count:]

    def outputs_of(side: Side) -> dict[str, Distance]:
        return dict(zip(names, map(distance, _results(side.load(), inputs), expected), strict=True))

    announce("Running the whole model")
    verdict = Verdict(tolerance, outputs_of(subject), layers)
    if verdict.agrees:
        return verdict
    verdict.first_wrong = _first_wrong(verdict, watched, names)
    tried: dict[frozenset[str], dict[str, Distance]] = {}

    def is_enough(kept: Sequence[str]) -> bool:
        announce(f"Try {len(tried) + 1}: {len(kept)} layer(s) in float32")
        tried[frozenset(kept)] = outputs_of(subject.keeping(kept))
        return verdict.accepts(tried[frozenset(kept)])

    if searches and subject.precision in ("fp16", "bf16", "int8"):
        found = small_sufficient_set(_likeliest_first(watched, layers, subject.precision), is_enough)
        if found is not None:
            verdict.keep_fp32, verdict.cured = sorted(found, key=watched.lowerable.index), tried[frozenset(found)]
    return verdict


def _first_wrong(verdict: Verdict, watched: Watched, names: Sequence[str]) -> Tap | None:
    """Traced back from the wrong outputs through wrong layers, since an error that dies out is no cause."""
    blamed: set[str] = set()
    for name, parents in zip(names, watched.output_parents, strict=True):
        if verdict.outputs[name].exceeds(verdict.tolerance):
            blamed |= parents
    first = None
    for tap in reversed(watched.taps):
        if tap.value in blamed and verdict.layers[tap].exceeds(verdict.tolerance):
            first, blamed = tap, blamed | tap.parents
    return first


def _likeliest_first(watched: Watched, layers: Mapping[Tap, Distance], precision: str) -> list[str]:
    """First those that read or make what fp16 cannot hold, then those that add the most error."""
    by_value = {tap.value: found for tap, found in layers.items()}
    suspicion: dict[str, tuple[bool, float]] = {}
    for tap, found in layers.items():
        before = [by_value[parent] for parent in tap.parents]
        is_out_of_range = precision == "fp16" and any(
            each.largest > float(_FP16_LIMITS.max) or 0 < each.largest < float(_FP16_LIMITS.smallest_normal)
            for each in (found, *before)
        )
        starts_a_fault = bool(found.fault) and not any(each.fault for each in before)
        growth = found.error - max((each.error for each in before), default=0)
        suspicion[tap.layer] = max(
            (is_out_of_range or starts_a_fault, growth), suspicion.get(tap.layer, (False, -np.inf))
        )
    return sorted(watched.lowerable, key=lambda name: suspicion.get(name, (False, 0)), reverse=True)
