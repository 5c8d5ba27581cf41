"""Rules from TensorRT's headers, samples and support matrix."""

import gc
from types import SimpleNamespace

import pytest

import gpurt
from gpurt.device import driver
from gpurt.trt import TensorRtOptions, library, runtime
from gpurt.trt.engines import EngineMaker
from tests.trt import stand_in
from tests.trt.subject import optimized, two_engines

ROWS = {"n": (2, 4, 8)}


def test_scratch_starts_on_512_bytes_wherever_its_buffer_does(full, subject, warnings, monkeypatch):
    bind, residues = runtime.LoadedEngine.bind, set()

    def watched(engine, addresses, shapes, sizes):
        call, (start, room) = bind(engine, addresses, shapes, sizes), (addresses[-1], *shapes[-1])
        residues.add(start % 512)
        assert call.scratch % 512 == 0 and start <= call.scratch <= start + room - stand_in.SCRATCH_BYTES
        return call

    monkeypatch.setattr(runtime.LoadedEngine, "bind", watched)
    model = subject(two_engines)
    executor = model.load(model.profile(n=(1, 8, 32)))
    for rows in (1, 9, 17, 25):
        model.check(executor, n=rows)
    assert 256 in residues and not warnings()


def test_a_profile_that_takes_no_second_context_runs_uncaptured(full, subject, warnings):
    model = subject(two_engines)
    executor = model.load(model.profile(**ROWS))
    full.failing.add("set_optimization_profile_async")
    full.profiles_run.clear()
    for seed in range(4):
        model.check(executor, seed=seed, n=3)
    assert (full.calls["capture"], len(full.profiles_run), warnings()) == (0, 4, [])


@pytest.mark.parametrize("is_in_a_cycle", [False, True])
def test_objects_are_destroyed_before_what_they_were_made_from(rtx, subject, is_in_a_cycle):
    rtx.builds_for_real = False
    model = subject(two_engines)
    holder = [model.load(model.profile(**ROWS))]
    model.check(holder[0], n=3)
    holder += [holder] * is_in_a_cycle
    del holder
    gc.collect()
    assert rtx.destroyed == ["IExecutionContext", "IRuntimeCache", "IRuntimeConfig", "ICudaEngine", "Runtime"]


@pytest.mark.parametrize(
    ("precision", "lacking"),
    [("fp32", {"MatMul": "fp32 GEMM", "Conv": "3-D convolution"}), ("fp16", {"Conv": "3-D convolution"})],
)
def test_turing_keeps_native_what_rtx_lacks_and_the_real_builder_takes_the_rest(subject, precision, lacking):
    def build(g):
        volume = g.Tanh(g.Conv(g.input(1, 8, 4, 4, 8), g.weight(8, 8, 1, 3, 1)))
        return g.Tanh(g.MatMul(volume, g.weight(8, 8)))

    if not (found := library.Library()).is_rtx:
        pytest.skip("needs TensorRT for RTX")
    graph, gpu = optimized(subject(build).path, precision), SimpleNamespace(capability=(7, 5))
    maker = EngineMaker(found, graph, [], TensorRtOptions(min_subgraph_size=1), gpu, False)
    engines = maker.make()
    assert not maker.failures and sum(each.summary.ops["Tanh"] for each in engines) == 2
    assert {node.op_type: reason for node, reason in maker.partition.reasons.items()} == {
        op: f"TensorRT for RTX has no {what} on compute capability 7.5" for op, what in lacking.items()
    }


@pytest.mark.parametrize(
    ("version", "remedy"), [(12080, "pip install tensorrt-rtx-cu12$"), (11080, r"Update the NVIDIA driver\.$")]
)
def test_a_build_for_a_later_cuda_than_the_drivers_is_refused(rtx, subject, monkeypatch, version, remedy):
    monkeypatch.setattr(driver, "installed_version", lambda: version)
    with pytest.raises(
        gpurt.Error, match=f"built for CUDA 13, but the driver stops at CUDA {version // 1000}.*{remedy}"
    ):
        subject(two_engines).build()


@pytest.mark.parametrize("kind", ["Builder", "Runtime"])
def test_a_tensorrt_that_cannot_start_says_why(full, subject, kind):
    def fail(logger):
        stand_in.refuse("CUDA initialization failure with error: 35")
        raise TypeError("pybind11::init(): factory function returned nullptr")

    setattr(full, kind, fail)
    model = subject(two_engines)
    with pytest.raises(gpurt.Error, match=r"could not start: CUDA initialization failure with error: 35\. Update"):
        model.load(model.profile(**ROWS))
