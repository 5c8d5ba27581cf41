"""Which blocks become one kernel, at which sizes, and that each of its tiles is right."""

import json
from dataclasses import replace
from itertools import compress

import numpy as np
import pytest

import gpurt
from gpurt.backends import separable_blocks
from gpurt.kernels_cuda.conv.separable_tiles import Tile
from gpurt.plan import report
from gpurt.runtime.binding import Binder
from gpurt.support.fast_paths import FastPath
from gpurt.tools.profiling import peaks
from tests import planning
from tests.cases.table import Case, all_cases
from tests.comparison import assert_all_match, reference_session
from tests.emulator import SMALL
from tests.kernels_cuda.conv import expansion_cases
from tests.kernels_cuda.conv.blocks_cases import EMPTY, MANY, ONE_PIXEL, depthwise, inverted_residual, pointwise
from tests.kernels_cuda.conv.convolution_cases import conv
from tests.nvrtc import assert_compiles
from tests.planning import H100, plan_for_h100

FUSING = replace(H100, fast_paths=frozenset([FastPath.FUSED_BLOCKS]))
APART = ["matmul", "depthwise", "matmul"]
EXCITED = ["expand_and_filter", "excite_and_scale"]
IN_TWO = ["expand_and_filter", "matmul"]


@pytest.fixture(autouse=True)
def switched_on(monkeypatch):
    monkeypatch.setenv("GPURT_EXPERIMENTS", "none,fused_blocks")


@pytest.fixture
def save(tmp_path):
    return lambda build: Case("model", build, ()).save(tmp_path)


def plan_of(path, precision="fp16"):
    return plan_for_h100(path, precision, FUSING)


def kernels(plan, shape):
    """Those that run at a size, but for casts, copies and the like."""
    (segment,) = plan.segments
    binder = Binder(segment, {})
    runs = binder.runs(binder.numbers(report.input_sizes(plan, {"x0": shape})))
    return [each.kernel.function for each in compress(segment.launches, runs) if each.kernel.function != "elementwise"]


def force_tile(monkeypatch, *shape):
    monkeypatch.setattr(separable_blocks, "choose_tiles", lambda layers, _: {Tile(layers, *shape): 1})


@pytest.mark.parametrize(
    "case", [pytest.param(case, id=case.name) for case in all_cases() if case.name.startswith("blocks.")]
)
def test_the_cases_run_the_fused_kernel(case, emulator, tmp_path):
    path, builder = case.save(tmp_path)
    plan = gpurt.load(path, f"cuda:{case.gpu}", precision=case.precisions[0])._plan
    shapes = [builder.feeds(sizes)["x0"].shape for sizes in case.sizes if sizes["n"] and sizes != ONE_PIXEL]
    for shape in shapes:
        assert set(kernels(plan, shape)) - {"pool"} == {"separable"}, shape
    assert "separable" in kernels(plan_of(path), shapes[0])


@pytest.mark.parametrize(
    ("build", "shape", "expected"),
    [
        (expansion_cases.in_clusters_with_wide_slices, (1, 70, 7, 7), ["cluster_inverted_residual"]),
        (expansion_cases.in_clusters_with_wide_slices, (2, 70, 3, 18), ["cluster_inverted_residual"]),
        (expansion_cases.in_clusters_with_a_stride, (1, 16, 45, 61), ["cluster_inverted_residual"]),
        (expansion_cases.in_clusters_with_wide_slices, (32, 70, 7, 7), ["expand_and_filter", "hopper_matmul"]),
        (expansion_cases.excitation_from_the_sums_of_tiles, (2, 8, 7, 7), [*EXCITED, "pool"]),
        (
            expansion_cases.excitation_from_the_sums_of_tiles,
            (1, 8, 2, 1800),
            [EXCITED[0], "reduce", EXCITED[1], "pool"],
        ),
    ],
)
def test_what_runs_on_hopper(build, shape, expected, save, monkeypatch):
    monkeypatch.delenv("GPURT_EXPERIMENTS")
    found = kernels(plan_for_h100(save(build)[0], "fp16"), shape)
    assert [name.replace("cluster_matmul", "hopper_matmul") for name in found] == expected


def test_the_size_picks_the_kernels_and_the_memory(save, monkeypatch):
    monkeypatch.delenv("GPURT_EXPERIMENTS")
    path, _ = save(inverted_residual)
    plan, plain = plan_of(path), plan_for_h100(path, "fp16", replace(H100, fast_paths=frozenset()))
    few, many = (1, 24, 14, 14), (32, 24, 56, 56)
    assert (kernels(plan, few), kernels(plain, many)) == (IN_TWO, APART)
    assert kernels(plan, many) == ["separable"]
    expanded_bytes = 32 * 144 * 56 * 56 * 2
    assert planning.memory(plan, {"x0": many}).arena_bytes < expanded_bytes
    assert planning.memory(plain, {"x0": many}).arena_bytes > 2 * expanded_bytes


def chain(channels=16, inner=96, outputs=16, first=None, second=None, **window):
    def build(g):
        expanded = pointwise(g, g.input("n", channels, "h", "w"), channels, inner)
        filtered = depthwise(g, first(g, expanded) if first else g.Relu(expanded), inner, **window)
        return pointwise(g, second(g, filtered) if second else g.Relu(filtered), inner, outputs)

    return build


def also_read(index, channels=16):
    def build(g):
        expanded = g.Relu(pointwise(g, g.input("n", channels, "h", "w"), channels, 96))
        filtered = g.Relu(depthwise(g, expanded, 96))
        return pointwise(g, filtered, 96, 16), (expanded, filtered)[index]

    return build


def shortcut_from_inside(g):
    filtered = depthwise(g, g.input("n", 16, "h", "w"), 16)
    return g.Add(pointwise(g, filtered, 16, 16), filtered)


def two_in_a_row(g):
    x = g.input("n", 16, "h", "w")
    for _ in range(2):
        x = g.Relu(pointwise(g, g.Relu(depthwise(g, x, 16)), 16, 16))
    return x


def overflow(g, x):
    return g.Where(g.Greater(x, 100.0), np.inf, g.Relu(x))


def gated(g, x):
    return g.Mul(x, g.input(96, 1, 1))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        pytest.param(chain(), ["separable"], id="plain"),
        pytest.param(two_in_a_row, ["separable", "separable"], id="two in a row"),
        pytest.param(also_read(0), ["matmul", "separable"], id="the expanded tensor is an output"),
        pytest.param(also_read(1), IN_TWO, id="the filtered tensor is an output"),
        pytest.param(shortcut_from_inside, APART[1:], id="the epilogue reads the filtered tensor"),
        pytest.param(chain(first=gated), ["matmul", "separable"], id="the first activation reads an input"),
        pytest.param(chain(second=gated), IN_TWO, id="the second activation reads an input"),
        pytest.param(chain(second=lambda g, x: g.Mul(x, g.normal(96))), IN_TWO, id="an operand for each column"),
        pytest.param(chain(strides=[3, 3]), APART, id="a long stride"),
        pytest.param(chain(inner=960, outputs=320), IN_TWO, id="many channels"),
        pytest.param(also_read(1, channels=512), APART, id="a deep and large product"),
        pytest.param(
            lambda g: conv(g, depthwise(g, g.input("n", 16, "h", "w"), 16), 16, 16, (1, 1), strides=[2, 2]),
            ["depthwise", "convolution"],
            id="a strided projection",
        ),
    ],
)
def test_what_fuses(build, expected, save):
    assert kernels(plan_of(save(build)[0]), (32, 16, 96, 96)) == expected


def test_float32_does_not_fuse(save):
    assert kernels(plan_of(save(chain())[0], "fp32"), (32, 16, 96, 96)) == APART


@pytest.mark.parametrize(
    ("tile", "build"),
    [
        ((4, 1, 4), chain(40, 44, 100, kernel=(5, 5), pads=[4, 0, 1, 3])),
        ((3, 1, 2), chain(strides=[2, 2])),
        ((2, 2, 3), chain(inner=16, dilations=[2, 3], pads=[2, 3, 2, 3])),
        ((1, 4, 1), chain(inner=40, kernel=(2, 7), strides=[1, 2])),
    ],
)
def test_each_arrangement_of_warps(tile, build, save, cuda, monkeypatch):
    monkeypatch.setenv("GPURT_SEPARATE_BUFFERS", "1")
    force_tile(monkeypatch, *tile)
    path, builder = save(build)
    model, reference = gpurt.load(path, cuda, precision="fp16"), reference_session(path)
    for sizes in ({"n": 2, "h": 17, "w": 33}, {"n": 1, "h": 5, "w": 129}, {"n": 3, "h": 2, "w": 2}, EMPTY):
        feeds = builder.feeds(sizes)
        assert_all_match(model.run(feeds), reference.run(None, feeds), "fp16", f"at {sizes}")
    assert kernels(model._plan, builder.feeds(MANY)["x0"].shape) == ["separable"]


def test_a_nan_reaches_only_its_own_windows(save, cuda, monkeypatch):
    force_tile(monkeypatch, 4, 1, 3)
    path, builder = save(chain())
    model = gpurt.load(path, cuda, precision="fp16")
    x = builder.feeds({"n": 6, "h": 14, "w": 9})["x0"]
    expected = np.zeros(x.shape, bool)
    for image in range(len(x)):
        x[image, 3, image + 1, 4], expected[image, :, image : image + 3, 3:6] = np.nan, True
    np.testing.assert_array_equal(np.isnan(model(x)), expected)


@pytest.mark.parametrize("tile", [(4, 1, 3), None], ids=["in one kernel", "in two"])
def test_an_infinity_stays_in_its_own_channel(tile, save, cuda, monkeypatch):
    """The clip makes it finite again, so any NaN is the kernel's own."""
    if tile:
        force_tile(monkeypatch, *tile)
    path, builder = save(chain(inner=40, second=lambda g, x: g.Clip(x, -2.0, 2.0), strides=[1, 2], first=overflow))
    model, feeds = gpurt.load(path, cuda, precision="fp16"), builder.feeds({"n": 2, "h": 14, "w": 37})
    feeds["x0"][0, 3, 5, 4] = feeds["x0"][1, 0, 13, 36] = 3000
    assert kernels(model._plan, feeds["x0"].shape) == (["separable"] if tile else IN_TWO)
    assert_all_match(model.run(feeds), reference_session(path).run(None, feeds), "fp16")


@pytest.mark.parametrize("build", [inverted_residual, chain(32, 192, 64, strides=[2, 2]), chain(64, 384, 96)])
def test_nothing_spills(build, save):
    (segment,) = plan_of(save(build)[0]).segments
    sources = [launch.kernel for launch in segment.launches if launch.kernel.function == "separable"]
    assert {usage.stack_bytes for usage in assert_compiles(sources, [H100.capability]).values()} == {0}


def test_explain_and_the_profile_name_what_runs(save, emulator, command, monkeypatch):
    monkeypatch.setattr(peaks, "COPY_BYTES", 1 << 20)
    monkeypatch.setattr(peaks, "MATRIX_SIDE", 32)
    path, _ = save(inverted_residual)
    whole, device = "Conv + Clip + Conv + Clip + Conv + Cast + Add", f"cuda:{SMALL}"
    assert f"1 x {whole}" in gpurt.load(path, device, precision="fp16").explain()

    def steps(shape):
        options = ("--device", device, "--precision", "fp16", "--seconds", "0", "--profile", "--json")
        found = json.loads(command("bench", path, "--shape", f"x0={shape}", *options).out)["profile"]["steps"]
        return [(step["ops"], step["flops"]) for step in found if step["flops"]]

    assert steps("1x24x8x16") == [(whole, 2 * 128 * 144 * (24 + 9 + 24))]
    assert [ops for ops, _ in steps("1x24x1x1")] == ["Conv + Clip + Conv + Clip", "Conv + Cast + Add"]


def test_with_every_other_experiment(save, emulator, monkeypatch):
    monkeypatch.setenv("GPURT_EXPERIMENTS", "all")

    def build(g):
        x = g.input("n", 8, "h", "w")
        sides = [pointwise(g, g.Relu(depthwise(g, g.Relu(pointwise(g, x, 8, 32)), 32)), 32, 8) for _ in range(2)]
        return g.MaxPool(g.Concat(*sides, axis=1), kernel_shape=[1, 1])

    path, builder = save(build)
    model, reference = gpurt.load(path, f"cuda:{SMALL}", precision="fp16"), reference_session(path)
    for sizes, fused in ((MANY | {"n": 2}, 2), (ONE_PIXEL, 0)):
        for seed in range(3):  # Later calls replay a graph.
            feeds = builder.feeds(sizes, seed)
            assert_all_match(model.run(feeds), reference.run(None, feeds), "fp16", f"at {sizes}")
        assert kernels(model._plan, feeds["x0"].shape).count("separable") == fused
