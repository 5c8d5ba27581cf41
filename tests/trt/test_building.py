"""Parsing, building and the cache, with the real builder. TensorRT for RTX needs no GPU for these."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import gpurt
from gpurt.trt import TensorRtOptions, builder
from gpurt.trt.cache import EngineFolder
from gpurt.trt.engines import EngineMaker
from gpurt.trt.library import Library
from tests.trt.subject import explain, one_convolution, optimized, two_engines

ROWS = {"n": (2, 4, 8)}
IMAGES = {"n": (1, 1, 1), "h": (3, 3, 10), "w": (3, 3, 10)}


@pytest.fixture
def real_builder(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)  # Full TensorRT would need a GPU.


def scaling(last):
    return lambda g: g.MatMul(g.input("n", 4), np.diag(np.float32([1, 2, 3, last])))


def test_only_a_change_builds_again(real_builder, subject, tmp_path):
    folder = tmp_path / "引擎 [a] cache"
    model = subject(scaling(4))

    def was_cached(ranges=ROWS, **options):
        (engine,) = model.build(model.profile(**ranges), cache_dir=folder, **options).engines
        assert engine.path.parent == folder and engine.path.stat().st_size == engine.nbytes
        return engine.was_cached

    assert [was_cached(), was_cached()] == [False, True]
    for change in (
        {"ranges": {"n": (2, 4, 9)}},
        {"precision": "fp16"},
        {"precision": "tf32"},
        {"workspace_bytes": 1 << 24},
    ):
        assert [was_cached(**change), was_cached(**change)] == [False, True], change
    model.path.write_bytes(subject(scaling(4.5)).path.read_bytes())
    assert [was_cached(), was_cached()] == [False, True]
    assert {path.suffix for path in folder.iterdir()} == {".engine"}


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: b"", lambda data: data[:-1] + bytes([~data[-1] & 255])]
)
def test_a_damaged_engine_is_built_again(real_builder, subject, tmp_path, damage):
    model = subject(scaling(4))
    (first,) = model.build(model.profile(**ROWS), cache_dir=tmp_path).engines
    first.path.write_bytes(damage(first.path.read_bytes()))
    (second,) = model.build(model.profile(**ROWS), cache_dir=tmp_path).engines
    assert not second.was_cached and list(tmp_path.iterdir()) == [second.path]


def test_another_process_finds_the_engine(real_builder, subject, tmp_path, pytestconfig):
    model = subject(two_engines)
    code = (
        "import sys; sys.modules['tensorrt'] = None\n"
        "from gpurt import Profile, trt; from tests.trt.subject import optimized\n"
        "profile = {'x0': Profile((2, 8), (4, 8), (8, 8))}\n"
        "trt.build_engines(optimized(sys.argv[1]), [profile], trt.TensorRtOptions(cache_dir=sys.argv[2]))"
    )
    command = [sys.executable, "-W", "error::DeprecationWarning", "-c", code, model.path, tmp_path]
    assert subprocess.run(command, cwd=pytestconfig.rootpath, check=True, capture_output=True).stderr == b""
    (engine,) = model.build(model.profile(**ROWS), cache_dir=tmp_path).engines
    assert engine.was_cached


@pytest.mark.parametrize("named", [False, True])
def test_a_load_uses_what_was_built_ahead_until_the_version_changes(rtx, subject, tmp_path, named):
    model, folder = subject(two_engines), tmp_path if named else None
    model.build(model.profile(**ROWS), cache_dir=folder)
    for _ in range(2):
        executor = model.load(model.profile(**ROWS), cache_dir=folder)
    model.check(executor, n=3)
    assert "from the cache" in explain(executor)
    assert (rtx.calls["build_serialized_network"], rtx.calls["deserialize"]) == (1, 1)
    rtx.__version__ = "99.0"
    assert "built now" in explain(model.load(model.profile(**ROWS), cache_dir=folder))


def test_another_gpu_builds_again(full, subject, monkeypatch):
    model = subject(two_engines)
    assert [model.build(model.profile(**ROWS)).engines[0].was_cached for _ in range(2)] == [False, True]
    monkeypatch.setattr(gpurt.device.open_device(0), "name", "Another GPU")
    assert not model.build(model.profile(**ROWS)).engines[0].was_cached


def test_readers_never_see_part_of_an_engine(tmp_path):
    contents = [bytes([number]) * 300_000 for number in range(32)]

    def write_then_read(content):
        EngineFolder(tmp_path).write("key", content)
        return EngineFolder(tmp_path).read("key")

    with ThreadPoolExecutor(8) as pool:
        assert all(found in contents for found in pool.map(write_then_read, contents))
    assert len(list(tmp_path.iterdir())) == 32  # None was taken for damaged, and no draft is left.


def test_a_folder_that_cannot_be_written(full, subject, tmp_path, warnings):
    (blocked := tmp_path / "file").touch()
    model = subject(two_engines)
    executor = model.load(model.profile(**ROWS), cache_dir=blocked)
    assert executor.report.engines and "could not be saved" in warnings()[0]
    with pytest.raises(gpurt.Error, match="could not be saved"):
        model.build(model.profile(**ROWS), cache_dir=blocked)


def test_options_reach_the_builder(full, subject):
    model = subject(two_engines)
    model.build(model.profile(**ROWS), workspace_bytes=1 << 24)
    model.build(model.profile(**ROWS), precision="tf32")
    assert [each.allows_tf32 for each in full.blueprints] == [False, True]
    assert full.blueprints[0].workspace == 1 << 24


def test_small_subgraphs_and_excluded_ops_stay_out(real_builder, subject):
    def build(g):
        return g.Tanh(g.Exp(g.Neg(g.Softsign(g.Abs(g.Tanh(g.input("n", 8)))))))

    model = subject(build)
    report = model.build(model.profile(**ROWS), excluded_ops={"Softsign"}, min_subgraph_size=np.int64(3))
    assert [engine.ops for engine in report.engines] == [{"Neg": 1, "Exp": 1, "Tanh": 1}]
    assert report.native == {
        "its op type was excluded": {"Softsign": 1},
        "its subgraph has fewer ops than min_subgraph_size, 3": {"Tanh": 1, "Abs": 1},
    }


def test_float64_is_never_narrowed(real_builder, subject):
    model = subject(lambda g: g.Tanh(g.input("n", 8, dtype=np.float64)))
    assert model.build(model.profile(**ROWS)).native == {"TensorRT does not compute with float64": {"Tanh": 1}}


def test_quantisation_comes_from_the_graph(real_builder, subject):
    def build(g):
        scale, zero = np.float32(0.05), np.int8(0)
        x = g.DequantizeLinear(g.QuantizeLinear(g.input(1, 16, 8, 8), scale, zero), scale, zero)
        weight = g.DequantizeLinear((g.normal(16, 16, 3, 3) * 20).astype(np.int8), scale, zero)
        return g.Conv(x, weight)

    report = subject(build).build()
    assert [engine.precision for engine in report.engines] == ["fp32 with Q/DQ"], str(report)


def test_a_build_that_fails_gives_the_builders_reason(real_builder, subject):
    model = subject(lambda g: g.Tanh(g.Add(g.input("a", 8), g.input("b", 8))))
    report = model.build(model.profile(a=(2, 2, 4), b=(5, 6, 7)))
    (reason,) = report.native
    assert not report.engines and "could not build it" in reason and "not compatible" in reason


def test_turing_gets_an_engine_of_its_own(real_builder, subject):
    model = subject(one_convolution)

    def was_cached(capability):
        gpu, graph = SimpleNamespace(capability=capability), optimized(model.path, "fp16")
        (built,) = EngineMaker(Library(), graph, [model.profile(**IMAGES)], TensorRtOptions(), gpu, False).make()
        return built.summary.was_cached

    assert [was_cached((8, 6)), was_cached((12, 0)), was_cached((7, 5))] == [False, True, False]


def test_building_ahead_needs_every_range(real_builder, subject):
    with pytest.raises(gpurt.Error, match="axis 0 of the input 'x0' is open"):
        subject(two_engines).build()


def test_a_long_build_shows_progress(real_builder, subject, monkeypatch, warnings):
    monkeypatch.setattr(builder, "PROGRESS_SECONDS", 0)
    model = subject(one_convolution)
    model.build(model.profile(**IMAGES))
    assert "TensorRT is building engine 1 (2 ops)" in warnings()[0]
