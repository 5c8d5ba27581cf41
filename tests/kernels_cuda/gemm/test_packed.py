"""Weights of a few bits stay packed on the GPU, and give ONNX Runtime's results."""

import ml_dtypes
import numpy as np
import pytest

import gpurt
from gpurt.build.assemble import make_plan
from gpurt.plan.tensors import Lifetime
from tests.cases.builder import Builder
from tests.comparison import assert_matches, reference_session
from tests.emulator import SMALL
from tests.nvrtc import CAPABILITIES, assert_compiles
from tests.passes.running import lowered, run_in_half
from tests.passes.test_contrib import contrib, contrib_model
from tests.planning import H100

RANDOM = np.random.default_rng(0)


def packed_product(g, x, depth, columns, bits=4, block=32, has_zeros=False):
    blocks = -(-depth // block)
    weight = RANDOM.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
    zeros = RANDOM.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8) if has_zeros else None
    scales = g.normal(columns * blocks, scale=depth**-0.5 / 2 ** (bits - 1))
    return contrib(g, "MatMulNBits")(x, weight, scales, zeros, K=depth, N=columns, bits=bits, block_size=block)


def check(model, g, device, precision, *counts):
    loaded, reference = gpurt.load(model, device, precision), reference_session(model.SerializeToString())
    for count in counts:
        feeds = g.feeds({"m": count})
        for actual, expected in zip(loaded.run(feeds).values(), reference.run(None, feeds), strict=True):
            assert_matches(actual, expected, precision)
    return loaded


@pytest.mark.parametrize(
    ("precision", "depth", "columns", "bits", "has_zeros", "counts"),
    [("fp16", 296, 70, 4, True, (1, 6, 17, 0)), ("fp32", 36, 5, 8, False, (2,)), ("fp32", 64, 5, 2, True, (3,))],
)
def test_products(cuda, emulated, monkeypatch, precision, depth, columns, bits, has_zeros, counts):
    monkeypatch.setenv("GPURT_SEPARATE_BUFFERS", "1")
    g = Builder()
    product = packed_product(g, g.input("m", depth), depth, columns, bits, has_zeros=has_zeros)
    model = contrib_model(g, g.Relu(g.Add(product, g.normal(columns))))
    (segment,) = check(model, g, f"cuda:{SMALL}" if emulated else cuda, precision, *counts)._plan.segments
    assert "PackedMatMul + Add + Relu" in segment.launches[-1].label
    own = [launch.kernel for launch in segment.launches if launch.kernel.file.name == "packed.cu"]
    assert_compiles(own, CAPABILITIES if bits == 4 else CAPABILITIES[:1])


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_blocks_of_dequantize_linear(dtype):
    g = Builder()
    weight, zeros = (RANDOM.integers(0, 16, (rows, 5)).astype(dtype) for rows in (64, 2))
    widened = g.DequantizeLinear(weight, g.normal(2, 5), zeros, axis=0, block_size=32)
    model, feeds = g.model(g.MatMul(g.input("m", 64), widened)), g.feeds({"m": 3})
    assert "PackedMatMul" in [node.op_type for node in lowered(model, H100).graph]
    (expected,) = reference_session(model.SerializeToString()).run(None, feeds)
    assert_matches(run_in_half(model, *feeds.values())[0], expected, "fp16")


def embedding(g, rows, width, dtype=np.uint8, has_zeros=False, axes=(0, 1)):
    tokens = g.input(2, "m", dtype=np.int64, fill=lambda random, shape, _: random.integers(-rows - 2, rows + 2, shape))
    per_byte, blocks = 2 if dtype == np.uint8 else 1, [rows, width]
    blocks[axes[1]] = -(-blocks[axes[1]] // 32)
    table = RANDOM.integers(0, 16**per_byte, (rows, width // per_byte)).astype(dtype)
    zeros = (
        RANDOM.integers(0, 16**per_byte, (blocks[0], -(-blocks[1] // per_byte))).astype(dtype) if has_zeros else None
    )
    options = {"block_size": 32, "gather_axis": axes[0], "quantize_axis": axes[1]}
    return contrib(g, "GatherBlockQuantized")(table, tokens, g.normal(*blocks), zeros, **options)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("dtype", "width", "axes"),
    [(np.uint8, 96, (0, 1)), (ml_dtypes.int4, 64, (0, 1)), (ml_dtypes.uint4, 40, (0, 1)), (ml_dtypes.int4, 40, (1, 0))],
)
def test_embeddings(dtype, width, axes, has_zeros):
    g = Builder()
    check(contrib_model(g, embedding(g, 40, width, dtype, has_zeros, axes)), g, "cpu", "fp32", 30)


def test_embeddings_on_the_gpu(cuda, monkeypatch):
    monkeypatch.setenv("GPURT_SEPARATE_BUFFERS", "1")
    g = Builder()
    model = contrib_model(g, [embedding(g, 40, 64, has_zeros=True), embedding(g, 40, 43, ml_dtypes.int4)])
    (segment,) = check(model, g, cuda, "fp32", 30, 0)._plan.segments
    assert [launch.label for launch in segment.launches] == ["PackedGather"] * 2
    assert_compiles([segment.launches[0].kernel], CAPABILITIES)
    feeds = g.feeds({"m": 30})
    expected = reference_session(model.SerializeToString()).run(None, feeds)
    assert_matches(run_in_half(model, *feeds.values())[1], expected[1])  # The op's NumPy function.


def test_weights_take_about_as_much_memory_as_in_the_file():
    g = Builder()
    x = embedding(g, 1000, 256)
    heads = [g.Reshape(packed_product(g, x, 256, 256, has_zeros=True), [0, 0, 4, 64]) for _ in "qkv"]
    model = contrib_model(g, [*heads, packed_product(g, x, 256, 1000)])
    (segment,) = make_plan(lowered(model, H100, "fp16")).segments
    assert sum(each.nbytes for each in segment.buffers if each.lifetime is Lifetime.MODEL) < 1.05 * model.ByteSize()
    assert sum("PackedMatMul" in each.label and not each.is_alternative for each in segment.launches) == 2
