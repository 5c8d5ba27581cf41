"""Runs one random graph with and without fusions, against ONNX Runtime."""

import contextlib
import os
from collections import Counter
from unittest import mock

import gpurt
from gpurt.build.assemble import assemble
from gpurt.build.lower import lower
from gpurt.build.settings import choose_settings
from gpurt.frontends import read_bytes
from gpurt.graph.dims import evaluate, symbols_in
from gpurt.graph.facts import facts, requirements
from gpurt.graph.shapes.assumptions import Assumption
from gpurt.model import Model
from gpurt.plan.report import input_sizes
from tests.fuzz.graphs import random_graph
from tests.fuzz.oracle import run_onnx_runtime
from tests.fuzz.schema_ops import random_chain
from tests.fuzz.verdict import Verdicts
from tests.planning import H100

FOR_A_GPU = "for a GPU"
REPLAYED = "replayed"
REFUSED = "refused by ONNX Runtime"


def _load(content, device, precision, fuses):
    """With `fuses` as "for a GPU", NumPy runs the graph that a GPU would get, which is far quicker than emulating.

    On a GPU each tensor lies apart, to show overruns. As "replayed" they share an arena, and each size runs twice.
    """
    settings = choose_settings(H100 if fuses == FOR_A_GPU else device, precision, fuses=bool(fuses))
    with mock.patch.dict(os.environ, GPURT_SEPARATE_BUFFERS=str(int(fuses != REPLAYED))):
        return assemble(lower(read_bytes(content), settings))


def _assert_was_foreseen(built, feeds, outputs, verdicts):
    """Kernels trust the shape rules, and never see what NumPy's ops make of the same sizes."""
    graph, sizes = built.lowered.graph, input_sizes(built.plan, {name: x.shape for name, x in feeds.items()})
    needs = [need for node in graph for need in requirements(node) if sizes.keys() >= symbols_in([need.holds])]
    if unmet := next((need for need in needs if not evaluate(need.holds, sizes)), None):
        assert isinstance(unmet, Assumption) or verdicts.excuse, f"a GPU would refuse: {unmet.node.name} {unmet.need}"
        return
    for value, (name, output) in zip(graph.outputs, outputs.items(), strict=True):
        known = facts(value)
        assert known.dtype in (None, output.dtype), f"{name} was inferred as {known.dtype}, but is {output.dtype}"
        if known.shape is not None and sizes.keys() >= symbols_in(known.shape):
            shape = tuple(evaluate(size, sizes) for size in known.shape)
            assert shape == output.shape, f"{name} was inferred as {shape}, but is {output.shape}"


def draw(seed):
    """Even seeds give graphs of the patterns that passes rewrite, and odd ones chains of any ops."""
    return (*random_chain(seed), ()) if seed % 2 else random_graph(seed)


def check_graph(seed, device="cpu", precision="fp32", fusions=(True, False)):
    """Raises at a disagreement. Counts the runs by their verdicts."""
    proto, all_feeds, steps = draw(seed)
    content, counts, cases = proto.SerializeToString(), Counter(), []
    for feeds in all_feeds:
        expected = run_onnx_runtime(proto, feeds)
        cases.append((feeds, expected and Verdicts(proto, feeds, expected, precision, steps)))
    for fuses in (*fusions, FOR_A_GPU if device == "cpu" else REPLAYED):
        built = None
        for feeds, verdicts in cases:
            try:
                built = built or _load(content, device, precision, fuses)
                outputs = _run(Model(built), feeds, twice=fuses == REPLAYED)
                counts[verdicts.on(outputs) if verdicts else REFUSED] += 1
                if verdicts:
                    _assert_was_foreseen(built, feeds, outputs, verdicts)
            except Exception as error:
                if not isinstance(error, gpurt.Error) or (verdicts and not verdicts.excuse):
                    ops = " ".join(node.op_type for node in proto.graph.node)
                    error.add_note(f"seed {seed}, fuses={fuses}, inputs {[x.shape for x in feeds.values()]}: {ops}")
                    raise
                counts[verdicts.excuse if verdicts else REFUSED] += 1
    return counts


def _run(model, feeds, twice):
    if twice:  # With other values, or the arena would already hold the answer.
        with contextlib.suppress(gpurt.Error):
            model.run({name: -x if x.dtype.kind == "f" else x for name, x in feeds.items()})
    return model.run(feeds)
