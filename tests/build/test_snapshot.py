"""A graph that comes back from a file is planned as before, and a plan that does is the same plan."""

import pickle

import numpy as np
import pytest

from gpurt.build import snapshot, storing
from gpurt.build.assemble import make_plan, plan_model
from gpurt.build.lower import lower
from gpurt.build.settings import Settings
from gpurt.graph.dims import Symbol, minimum
from gpurt.graph.facts import BFLOAT16
from gpurt.kernels_cuda.launch.site import Storage
from gpurt.plan.steps import Segment
from gpurt.plan.tensors import Tensor
from tests.cases.table import all_cases
from tests.planning import H100


@pytest.fixture
def copied(tmp_path):
    def copy(value):
        with (tmp_path / "snapshot").open("xb") as file:
            snapshot.write(file, value)
        with (tmp_path / "snapshot").open("rb") as file:
            return snapshot.read(file)

    return copy


def outline(plan):
    """Sizes aside, since each graph has symbols of its own."""
    return [
        [(each.kernel, each.label) for each in step.launches] if isinstance(step, Segment) else type(step)
        for step in plan.walk()
    ]


def in_full(plan):
    def spelt(x):
        if not isinstance(x, Tensor):
            return x
        weight = None if x.buffer.data is None else x.buffer.data.tobytes()
        return x.dtype.name, x.shape, x.strides, x.offset, x.buffer.nbytes, x.buffer.lifetime, weight

    launches = (launch for segment in plan.segments for launch in segment.launches)
    return [repr((each.grid, each.when, list(map(spelt, each.arguments)))) for each in launches]


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_a_stored_graph_gets_the_same_kernels(case, copied, tmp_path):
    path, _ = case.save(tmp_path)
    first = lower(path, Settings(H100, "fp16"))
    planned = plan_model(first, Storage())
    again = copied(planned)
    assert (outline(again.plan), in_full(again.plan)) == (outline(planned.plan), in_full(planned.plan))
    pickled = lower(storing.from_bytes(storing.to_bytes(first)), first.settings)
    assert outline(make_plan(pickled)) == outline(planned.plan)


def test_sizes_keep_their_normal_form(copied):
    a, b = Symbol("a").dim, Symbol("b").dim
    a, b, product, least = copied((a, b, b * a, {minimum(a // 3, b): "found"}))
    assert a * b == product
    assert least[minimum(b, a // 3)] == "found"


def test_arrays_of_every_kind(copied):
    large = np.arange(20_000).astype(BFLOAT16).reshape(100, 200)
    arrays = [
        large,
        large.T,
        np.zeros((0, 3), np.int8),
        np.float16(2),
        np.array(["é", "bc"]),
        np.array([b"a", 1], object),
    ]
    for found, expected in zip(copied(arrays), arrays, strict=True):
        assert (type(found), found.dtype, found.tolist()) == (type(expected), expected.dtype, expected.tolist())


@pytest.mark.parametrize("foreign", [print, pickle.Pickler, lower, lambda: 0])
def test_other_code_is_neither_stored_nor_loaded(foreign, copied, monkeypatch, tmp_path):
    with pytest.raises(snapshot.SnapshotError):
        copied(foreign)
    (tmp_path / "snapshot").unlink()
    if foreign.__name__ != "<lambda>":
        monkeypatch.setattr(snapshot, "_pickled", lambda root: (pickle.dumps(({}, root)), []))
        with pytest.raises(snapshot.SnapshotError, match="may not name"):
            copied(foreign)
