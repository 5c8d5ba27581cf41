"""`gpurt bench --profile`. Costs are worked by hand. On the emulator each kernel and each copy takes 1 ms."""

import itertools
import json
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.device import open_device
from gpurt.kernels_cuda.probes import probes
from gpurt.tools.profiling import peaks, recorder, roofline
from gpurt.tools.profiling.cost import Cost, task_cost
from tests.cases.table import Case
from tests.comparison import assert_matches, reference_session
from tests.emulator import compile_with_nvrtc
from tests.planning import plan_for_h100
from tests.trt.conftest import full, install, private_engine_cache  # noqa: F401
from tests.trt.subject import one_convolution, two_engines

SMALL_GPU = "cuda:3"  # The emulated one with 2 multiprocessors.
PEAKS = peaks.Peaks(1e6, {"fp32": 2e6, "fp16": 8e6, "int8": 16e6}, "given", "given")


@pytest.fixture(autouse=True)
def small_probes(monkeypatch):
    monkeypatch.setattr(peaks, "COPY_BYTES", 1 << 20)
    monkeypatch.setattr(peaks, "MATRIX_SIDE", 32)


@pytest.fixture
def save(tmp_path):
    def save(build, **sizes):
        path, builder = Case("model", build, ()).save(tmp_path)
        return path, builder.feeds(sizes)

    return save


def lines_of(path, feeds, device="cpu", **options):
    return roofline.profile(gpurt.load(path, device, **options), feeds, 0, PEAKS).lines


# A model of one op, its multiply-adds, and the float32 elements that it must read and write.
COSTS = {
    "grouped convolution": (
        lambda g: g.Conv(g.input(2, 4, 5, 5), g.weight(6, 2, 3, 3), g.normal(6), group=2),
        (2 * 6 * 3 * 3) * (2 * 3 * 3),
        200 + 108 + 6 + 108,
    ),
    "strides that skip": (lambda g: g.Conv(g.input(1, 2, 8, 8), g.weight(3, 2, 1, 1), strides=[2, 2]), 96, 32 + 6 + 48),
    "transposed convolution": (
        lambda g: g.ConvTranspose(g.input(1, 4, 3, 3), g.weight(4, 5, 2, 2), strides=[2, 2]),
        36 * 5 * 4,
        36 + 80 + 180,
    ),
    "batch of products": (lambda g: g.MatMul(g.input(3, 4, 5), g.input(5, 6)), 3 * 4 * 5 * 6, 60 + 30 + 72),
    "gemm": (lambda g: g.Gemm(g.input(5, 4), g.input(5, 6), transA=1), 4 * 5 * 6, 20 + 30 + 24),
    "einsum": (lambda g: g.Einsum(g.input(2, 3, 4), g.input(4, 5), equation="...j,jk"), 120, 24 + 20 + 30),
    "attention": (
        lambda g: g.Attention(g.input(2, 4, 3, 8), g.input(2, 2, 5, 8), g.input(2, 2, 5, 6)),
        2 * 4 * (3 * 5) * (8 + 6),
        192 + 160 + 120 + 144,
    ),
    "causal attention": (
        lambda g: g.Attention(*(g.input(1, 4, 16) for _ in "qkv"), q_num_heads=2, kv_num_heads=2, is_causal=1),
        2 * (1 + 2 + 3 + 4) * (8 + 8),
        4 * 64,
    ),
    "lstm": (
        lambda g: g.LSTM(g.input(7, 2, 3), g.weight(1, 20, 3), g.weight(1, 20, 5), hidden_size=5),
        7 * 2 * 20 * (3 + 5),
        42 + 60 + 100 + 70,
    ),
    "one input twice": (lambda g: g.Mul(x := g.input(10), x), 0, 10 + 10),
    "rows of a table": (
        lambda g: g.Gather(g.normal(100, 8), g.input(3, dtype=np.int32, fill=lambda *_: np.arange(3))),
        0,
        24 + 3 + 24,
    ),
    "broadcast view": (lambda g: g.Neg(g.Expand(g.input(1, 4), [50, 4])), 0, 4 + 200),
    "views": (lambda g: g.Transpose(g.Reshape(g.input(12), [3, 4])), 0, 0),
}


@pytest.mark.parametrize("name", COSTS)
def test_costs_on_the_cpu(save, name):
    build, multiply_adds, elements = COSTS[name]
    cost = sum((line.step.cost for line in lines_of(*save(build))), Cost())
    assert (cost.total_flops, cost.nbytes) == (2 * multiply_adds, 4 * elements)


@pytest.mark.parametrize("name", ["rows of a table", "broadcast view"])
def test_kernels_read_no_more_than_they_need(save, cuda, name):
    build, _, elements = COSTS[name]
    assert [line.step.cost for line in lines_of(*save(build), cuda)] == [Cost({}, 4 * elements)]


@pytest.mark.parametrize(("precision", "itemsize"), [("tf32", 4), ("fp16", 2), ("int8", 1)])
def test_a_product_is_counted_in_its_own_precision(save, precision, itemsize):
    def build(g):
        dtype = {4: np.float32, 2: np.float16, 1: np.int8}[itemsize]
        product = g.MatMulInteger if precision == "int8" else g.MatMul
        return product(g.input(4, 32, dtype=dtype, fill=lambda _, shape, __: np.ones(shape)), np.ones((32, 8), dtype))

    plan = plan_for_h100(save(build)[0])
    (task,) = {launch.task for launch in plan.segments[0].launches if not launch.task.copied}
    written = 4 * 8 * (2 if precision == "fp16" else 4)
    expected = Cost({precision: 2 * 4 * 32 * 8}, (4 * 32 + 32 * 8) * itemsize + written)
    assert task_cost(task, {}, allows_tf32=precision == "tf32") == expected


def test_a_whole_models_share_takes_each_steps_larger_floor(save):
    path, feeds = save(lambda g: g.Tanh(g.MatMul(g.input("n", 50), g.weight(50, 50))), n=50)
    product, tanh = lines_of(path, feeds)
    assert (product.bound, product.floor_ms) == ("arithmetic", pytest.approx(2 * 50**3 / 2e3))
    assert (tanh.bound, tanh.floor_ms) == ("memory", pytest.approx(2 * 2500 * 4 / 1e3))
    assert roofline.profile(gpurt.load(path, "cpu"), feeds, 0, PEAKS).floor_ms == pytest.approx(125 + 20)


def looping(g):
    def turn(_, condition, carried):
        return condition, g.Tanh(carried)

    body = g.subgraph(turn, (np.int64, ()), (bool, ()), (np.float32, ("n",)))
    return g.Neg(g.Loop(np.array(3), np.array(True), g.input("n"), body=body))


@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_a_loops_body_is_counted_once_for_each_turn(save, where, request, monkeypatch):
    device = request.getfixturevalue("cuda") if where == "cuda" else "cpu"
    ticks = itertools.count()  # Each look at the clock takes a second.
    monkeypatch.setattr(recorder, "time", SimpleNamespace(perf_counter=lambda: next(ticks)))
    lines = {line.step.label.split()[0]: line for line in lines_of(*save(looping, n=10), device)}
    assert (lines["Tanh"].step.runs, lines["Tanh"].step.cost.nbytes) == (3, 3 * 80)
    assert (lines["Loop"].step.runs, lines["Loop"].floor_ms) == (1, None)
    assert lines["Loop"].milliseconds == 4000  # The gaps before, between and after its three turns.


def test_a_fused_kernel_lists_its_layers_and_copies_have_lines_of_their_own(command, save, emulator):
    path, _ = save(one_convolution, n=1, h=3, w=3)
    conv, relu = (node.name for node in onnx.load(path).graph.node)
    arguments = ("bench", path, "--shape", "x0=2x1x6x6", "--device", SMALL_GPU, "--seconds", "0", "--profile")
    found = json.loads(command(*arguments, "--json").out)["profile"]
    copy, fused = found["steps"]
    assert (fused["layers"], fused["ops"], fused["where"]) == ([conv, relu], "Conv + Relu", "gpu")
    assert (fused["flops"], fused["bytes"]) == (2 * 64 * 9, 4 * (72 + 18 + 2 + 64))
    assert (copy["ops"], copy["layers"]) == ("layout change", [conv, relu])
    assert (copy["flops"], copy["bytes"]) == (0, 2 * 4 * 72)
    assert [step["ms"] for step in found["steps"]] == [1, 1]
    assert found["peaks"]["bytes_per_second"] == pytest.approx(2 * 2**20 * 1e3)
    assert copy["roofline_share"] == pytest.approx(576 / (2 * 2**20))
    assert "timed one by one; an ordinary call replays a graph" in command(*arguments).out


def test_a_fallback_has_a_time_but_no_share_of_the_gpus_peaks(save, cuda):
    lines = lines_of(*save(lambda g: g.Neg(g.Det(g.Tanh(g.input(99, 3, 3))))), cuda)
    assert [(line.step.on_gpu, line.floor_ms is None) for line in lines] == [
        (True, False),
        (False, True),
        (True, False),
    ]


def test_many_kernels_keep_their_own_times(save, emulator, monkeypatch):
    monkeypatch.setattr(recorder, "_TASKS_PER_BATCH", 2)

    def build(g):
        x = g.input("n")
        return [g.Neg(x), g.Concat(x, x, x, axis=0), g.Tanh(x)]

    before = emulator.kernels_run
    gpurt.load((saved := save(build, n=4))[0], "cuda").run(saved[1])
    kernels = emulator.kernels_run - before
    assert [line.milliseconds for line in lines_of(*saved, "cuda")] == [1, kernels - 2, 1]


@pytest.mark.parametrize(
    ("precision", "per_warp"), [("fp32", 32 * 16), ("tf32", 16 * 8 * 8), ("fp16", 16 * 8 * 16), ("int8", 16 * 8 * 32)]
)
def test_a_gpus_arithmetic_is_what_its_probe_does_in_the_time(emulator, precision, per_warp):
    warps, chains = 2 * 32, 8
    found = peaks.measure_peaks(open_device(3), [precision])
    assert found.flops_per_second == {precision: pytest.approx(2 * warps * chains * per_warp * 1e3)}


@pytest.mark.parametrize(
    ("capability", "precisions"), [((7, 5), ("fp16", "int8")), ((9, 0), ("fp32", "tf32", "fp16", "bf16", "int8"))]
)
def test_the_probes_compile(capability, precisions):
    sources = [probes.IDLE, *map(probes.arithmetic_source, precisions)]
    assert all(binary.image.startswith(b"\x7fELF") for binary in compile_with_nvrtc(sources, capability))


def test_an_engine_is_one_step_and_takes_a_whole_sweep(command, save, full, caplog):  # noqa: F811
    path, feeds = save(two_engines, n=4)
    shapes = {"x0": gpurt.Profile((1, 8), (4, 8), (4, 8))}
    (line,) = lines_of(path, feeds, "cuda", backend="tensorrt", shapes=shapes)
    assert line.step.layers == [node.name for node in onnx.load(path).graph.node]
    assert line.step.cost == Cost({"fp32": 2 * 2 * 4 * 64}, 4 * (32 + 64 + 64 + 32))
    result = command("bench", path, "--sweep", "n=1/9", "--backend", "tensorrt", "--seconds", "0", "--json")
    assert [each["rounds"] for each in json.loads(result.out)["sweep"]] == [5, 5]
    assert "outside the range" not in caplog.text


def test_tensorrt_sweeps_past_sizes_that_the_model_refuses(command, save, full):  # noqa: F811
    path, _ = save(one_convolution, n=1, h=3, w=3)
    result = command("bench", path, "--shape", "x0=1x1/2x4x1/2/4", "--backend", "tensorrt", "--seconds", "0", "--json")
    assert result.err == ""
    ran = [each["inputs"]["x0"] for each in json.loads(result.out)["sweep"] if "error" not in each]
    assert ran == [[1, 1, 4, 4]]


@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_a_trace_follows_the_trace_event_format(command, save, where, request, emulated, tmp_path):
    device = request.getfixturevalue("cuda") if where == "cuda" else "cpu"
    device = SMALL_GPU if where == "cuda" and emulated else device
    path, _ = save(looping, n=1)
    model = onnx.load(path)
    model.graph.node[-1].name = name = '"}]\x1b[2J 层'
    onnx.save(model, path)
    trace = tmp_path / "trace.json"
    result = command("bench", path, "--shape", "x0=8", "--device", device, "--seconds", "0", "--trace", trace)
    assert "measured now" in result.out and "\x1b" not in result.out
    events = json.loads(trace.read_text())["traceEvents"]
    threads = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    slices = [each for each in events if each["ph"] == "X"]
    assert all(each["ts"] >= 0 and each["dur"] >= 0 and each["tid"] in threads for each in slices)
    body = [each for each in slices if each["name"].startswith("Tanh")]
    assert [threads[each["tid"]] for each in body] == ["host" if where == "cpu" else device] * 3
    assert any(each["name"] == name for each in slices)
    if device == SMALL_GPU:
        assert [each["dur"] for each in body] == pytest.approx([1000] * 3, abs=0.01)  # In microseconds.
    on_host = [(each["ts"], each["ts"] + each["dur"]) for each in slices if threads[each["tid"]] == "host"]
    for (start, end), (later_start, later_end) in itertools.combinations(on_host, 2):
        assert start <= later_start and (end <= later_start or later_end <= end)  # Apart, or nested.


def test_nvtx_ranges_hold_their_own_launches(save, emulator, monkeypatch):
    ranges = []

    @contextmanager
    def annotate(message, domain):
        before = emulator.launches
        yield
        ranges.append((domain, message, emulator.launches - before))

    monkeypatch.setitem(sys.modules, "nvtx", SimpleNamespace(annotate=annotate))
    path, feeds = save(one_convolution, n=1, h=4, w=4)
    gpurt.load(path, SMALL_GPU).run(feeds)
    assert ranges == []
    monkeypatch.setenv("GPURT_NVTX", "1")
    model, (expected,) = gpurt.load(path, SMALL_GPU), reference_session(path).run(None, feeds)
    for _ in range(3):  # Ordinary calls would replay a graph by now.
        ranges.clear()
        assert_matches(model(**feeds), expected, "fp32")
        assert [launches for *_, launches in ranges] == [1, 1]
        assert ranges[1][:2] == ("gpurt", ", ".join(node.name for node in onnx.load(path).graph.node))


def test_nvtx_itself_is_used_or_asked_for(save, monkeypatch):
    monkeypatch.setenv("GPURT_NVTX", "1")
    path, feeds = save(lambda g: g.Neg(g.input(3)))
    np.testing.assert_array_equal(gpurt.load(path, "cpu")(**feeds), -feeds["x0"])
    monkeypatch.setitem(sys.modules, "nvtx", None)
    with pytest.raises(gpurt.Error, match=r'pip install "gpurt\[profile\]"'):
        gpurt.load(path, "cpu")
