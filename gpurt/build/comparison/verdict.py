"""The comparison itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpurt.build.comparison.distance import TOLERANCES, Distance, distance
from gpurt.build.comparison.search import small_sufficient_set
from gpurt.build.comparison.sides import Side, Tap, Watched
from gpurt.build.stages import Built
from gpurt.runtime.inputs import host_array

LOWER_PRECISIONS = ("fp16", "bf16", "int8")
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


def _results(model: Built, inputs: Mapping[str, Any]) -> list[Any]:
    arrays = list(map(host_array, model.inputs, model.signature.arrange((), inputs)))
    model.signature.check_shapes([getattr(array, "shape", None) for array in arrays])
    return model.executor.run(arrays)


def _for_each(model: Built, samples: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    names = [spec.name for spec in model.outputs]
    return [dict(zip(names, _results(model, inputs), strict=True)) for inputs in samples]


def compare(
    subject: Side,
    reference: Side,
    samples: Sequence[Mapping[str, Any]],
    tolerance: float | None,
    *,
    searches: bool,
    lists_layers: bool = True,
    announce: Callable[[str], None] = lambda _: None,
) -> Verdict:
    """Outputs are judged on the model as it loads: exposing a value stops its kernel from being fused.

    Each output counts at its worst sample, and the layers are watched on the worst of all.
    """
    if tolerance is None:
        tolerance = max(TOLERANCES[subject.precision], TOLERANCES[reference.precision])
    announce("Running the whole model")
    expected = _for_each(reference.load(), samples)

    def distances(side: Side) -> list[dict[str, Distance]]:
        pairs = zip(_for_each(side.load(), samples), expected, strict=True)
        return [{name: distance(found[name], wanted[name]) for name in found} for found, wanted in pairs]

    by_sample = distances(subject)
    verdict = Verdict(tolerance, _at_their_worst(by_sample))
    if verdict.agrees and not lists_layers:
        return verdict
    announce("Running each layer")
    badness = [max((each.severity for each in found.values()), default=0) for found in by_sample]
    inputs, watched = samples[badness.index(max(badness))], subject.watch()
    sides = (watched.model, reference.load([tap.value for tap in watched.taps]))
    inner = map(distance, *(_results(model, inputs)[len(watched.output_parents) :] for model in sides))
    verdict.layers = dict(zip(watched.taps, inner, strict=True))
    if verdict.agrees:
        return verdict
    verdict.first_wrong = _first_wrong(verdict, watched)
    suspects, order = _likeliest_first(watched, verdict.layers, subject.precision), watched.lowerable
    del watched, sides  # Their weights make room for those of each try.
    tried: dict[frozenset[str], dict[str, Distance]] = {}

    def is_enough(kept: Sequence[str]) -> bool:
        announce(f"Try {len(tried) + 1}: {len(kept)} layer(s) in float32")
        tried[frozenset(kept)] = _at_their_worst(distances(subject.keeping(kept)))
        return verdict.accepts(tried[frozenset(kept)])

    if searches and subject.precision in LOWER_PRECISIONS and (found := small_sufficient_set(suspects, is_enough)):
        verdict.keep_fp32, verdict.cured = sorted(found, key=order.index), tried[frozenset(found)]
    return verdict


def _at_their_worst(by_sample: Sequence[Mapping[str, Distance]]) -> dict[str, Distance]:
    return {name: max((each[name] for each in by_sample), key=lambda x: x.severity) for name in by_sample[0]}


def _first_wrong(verdict: Verdict, watched: Watched) -> Tap | None:
    """Traced back from the wrong outputs through wrong layers, since an error that dies out is no cause."""
    blamed: set[str] = set()
    for output, parents in zip(verdict.outputs.values(), watched.output_parents, strict=True):
        if output.exceeds(verdict.tolerance):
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
