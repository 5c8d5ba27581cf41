"""A verdict as lines for a terminal, and as JSON."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from gpurt.build.comparison.distance import Distance
from gpurt.build.comparison.sides import Side, Tap
from gpurt.build.comparison.verdict import LOWER_PRECISIONS, Verdict


def _advice(subject: Side, verdict: Verdict) -> list[str] | None:
    return verdict.keep_fp32 and [*sorted(subject.settings.fp32_layers), *verdict.keep_fp32]


def lines(subject: Side, reference: Side, verdict: Verdict, *, all_layers: bool, searched: bool) -> Iterator[str]:
    def marked(found: Distance) -> str:
        return f"  {'WRONG' if found.exceeds(verdict.tolerance) else 'ok':<5}"

    def outputs(found: Mapping[str, Distance]) -> Iterator[str]:
        return (f"{marked(each)} {name!r}: {each}" for name, each in found.items())

    yield f"Comparing {subject} with {reference}, at a tolerance of {verdict.tolerance:g}."
    if all_layers:
        yield from ("", "Layers:")
        yield from (f"{marked(found)} {tap.op} {tap.layer!r}: {found}" for tap, found in verdict.layers.items())
    yield from ("", "Outputs:", *outputs(verdict.outputs), "")
    wrong = sum(found.exceeds(verdict.tolerance) for found in verdict.layers.values())
    if verdict.agrees:
        yield f"The outputs agree, and so do {len(verdict.layers) - wrong} of {len(verdict.layers)} inner values."
    elif (first := verdict.first_wrong) is None:
        yield "No layer is wrong when each gives its result on its own, so the difference comes from fusing them."
    else:
        yield f"The first layer that goes wrong is {first.op} {first.layer!r}: {verdict.layers[first]}."
    if (kept := _advice(subject, verdict)) and verdict.cured is not None:
        yield from ("", f"With {len(kept)} layer(s) kept in float32:", *outputs(verdict.cured), "")
        yield f"In Python:   gpurt.load(..., keep_fp32={kept!r})"
        yield f"In a shell:  {shlex.join(f'--keep-fp32={name}' for name in kept)}"
    elif searched and not verdict.agrees and subject.precision in LOWER_PRECISIONS:
        yield "Keeping layers in float32 does not cure it. Compare at --precision fp32 to look for another cause."


def as_json(subject: Side, reference: Side, verdict: Verdict) -> dict[str, Any]:
    def measured(found: Distance) -> dict[str, Any]:
        unmeasured = {"error": None, "worst": None} if found.fault else {"fault": None}
        return asdict(found) | unmeasured | {"agrees": not found.exceeds(verdict.tolerance)}

    def layer(tap: Tap) -> dict[str, Any]:
        return {"name": tap.layer, "op": tap.op, "value": tap.value, **measured(verdict.layers[tap])}

    return {
        "subject": str(subject),
        "reference": str(reference),
        "tolerance": verdict.tolerance,
        "agrees": verdict.agrees,
        "outputs": {name: measured(found) for name, found in verdict.outputs.items()},
        "layers": list(map(layer, verdict.layers)),
        "first_wrong": verdict.first_wrong and layer(verdict.first_wrong),
        "keep_fp32": _advice(subject, verdict),
    }
