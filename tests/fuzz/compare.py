"""Runs one random graph with and without fusions, against ONNX Runtime."""

import contextlib
import copy
import os
from collections import Counter
from unittest import mock

import numpy as np
import onnx
from onnx import helper

import gpurt
from gpurt.build.assemble import assemble
from gpurt.build.lower import lower
from gpurt.build.settings import choose_settings
from gpurt.frontends import read_bytes
from gpurt.model import Model
from tests.comparison import reference_session
from tests.fuzz.graphs import random_graph
from tests.planning import H100

# Of the largest expected magnitude, or of 1: a small result may be the difference of larger ones.
_TOLERANCES = {"fp32": 2e-4, "fp16": 5e-2}
FOR_A_GPU = "for a GPU"
REPLAYED = "replayed"


def _with_empty_means_as_nan(graph):
    """ONNX leaves the mean of nothing undefined. ONNX Runtime's is 0, so its graph gets 0 / Size(x) added."""
    nodes = []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _with_empty_means_as_nan(attribute.g)
        nodes.append(copy.deepcopy(node))
        if node.op_type == "ReduceMean":
            name = node.output[0]
            nodes[-1].output[0] = f"{name}_mean"
            nodes += [
                helper.make_node("Size", node.input[:1], [f"{name}_size"]),
                helper.make_node("Cast", [f"{name}_size"], [f"{name}_count"], to=onnx.TensorProto.FLOAT),
                helper.make_node("Sub", [f"{name}_count"] * 2, [f"{name}_zero"]),
                helper.make_node("Div", [f"{name}_zero", f"{name}_count"], [f"{name}_term"]),
                helper.make_node("Add", [f"{name}_mean", f"{name}_term"], [name]),
            ]
    del graph.node[:]
    graph.node.extend(nodes)


def _expected_outputs(content, all_feeds):
    """None for inputs that ONNX Runtime refuses."""
    results = [None] * len(all_feeds)
    for index, feeds in enumerate(all_feeds):
        try:
            results[index] = reference_session(content).run(None, feeds)
        except Exception as error:  # Its errors share no base class.
            if "onnxruntime" not in type(error).__module__:
                raise
    return results


def _assert_agrees(outputs, expected, precision):
    for (name, actual), wanted in zip(outputs.items(), expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), f"{name}: {actual.shape}, {wanted.shape}"
        scale = np.abs(wanted[np.abs(wanted) < 1e3]).max(initial=1)
        tolerance = _TOLERANCES[precision] * (wanted.dtype.kind == "f")
        np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance * scale, err_msg=name)


def _load(content, device, precision, fuses):
    """With `fuses` as "for a GPU", NumPy runs the graph that a GPU would get, which is far quicker than emulating.

    On a GPU each tensor lies apart, to show overruns. As "replayed" they share an arena, and each size runs twice.
    """
    settings = choose_settings(H100 if fuses == FOR_A_GPU else device, precision, fuses=bool(fuses))
    with mock.patch.dict(os.environ, GPURT_SEPARATE_BUFFERS=str(int(fuses != REPLAYED))):
        return Model(assemble(lower(read_bytes(content), settings)))


def check_graph(seed, device="cpu", precision="fp32", fusions=(True, False)):
    """Raises at a disagreement. Counts the runs that were compared, and those for which there was no reference."""
    proto, all_feeds = random_graph(seed)
    content, counts = proto.SerializeToString(), Counter()
    _with_empty_means_as_nan(proto.graph)
    references = _expected_outputs(proto.SerializeToString(), all_feeds)
    for fuses in (*fusions, FOR_A_GPU if device == "cpu" else REPLAYED):
        model = None
        for feeds, expected in zip(all_feeds, references, strict=True):
            try:
                model = model or _load(content, device, precision, fuses)
                if fuses == REPLAYED:  # With other values, or the arena would already hold the answer.
                    with contextlib.suppress(gpurt.Error):
                        model.run({name: -x if x.dtype.kind == "f" else x for name, x in feeds.items()})
                outputs = model.run(feeds)
                if expected is not None:
                    _assert_agrees(outputs, expected, precision)
            except Exception as error:
                if expected is not None or not isinstance(error, gpurt.Error):
                    error.add_note(f"seed {seed}, fuses={fuses}, inputs {[each.shape for each in feeds.values()]}")
                    raise
            counts["without a reference" if expected is None else "compared"] += 1
    return counts
