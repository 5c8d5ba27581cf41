"""common.cuh and ptx.cuh at work."""

import ml_dtypes
import numpy as np
import pytest

from gpurt.device import open_device
from tests.device.harness import run, source
from tests.emulator import TURING
from tests.nvrtc import assert_compiles

TYPES = {
    "bool": np.bool_,
    "signed char": np.int8,
    "unsigned char": np.uint8,
    "int": np.int32,
    "i64": np.int64,
    "half": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "float": np.float32,
    "double": np.float64,
}
CONVERSIONS = [
    *[(name, "half", 8) for name in ("bool", "i64", "bfloat16", "float", "double")],
    *[(name, "bfloat16", 2) for name in ("signed char", "half", "float")],
    *[("half", name, 3) for name in ("bool", "unsigned char", "int", "double")],
    ("bfloat16", "float", 4),
    ("float", "i64", 1),
]


def conversion(start, to, width):
    return source("convert_all", f"using From = {start}; using To = {to}; static constexpr int width = {width};")


def reductions(threads):
    return source("reductions", f"static constexpr int threads = {threads}, group_size = threads, spacing = 1;")


@pytest.mark.parametrize(("start", "to", "width"), CONVERSIONS)
def test_conversions(device, start, to, width):
    values = np.random.default_rng(0).uniform(0, 120, 32 * width)
    values[:3] = 0, 0.25, 1 + 2**-11 + 2**-40  # The last rounds wrongly through float.
    x = values.astype(TYPES[start])
    expected = x.astype(np.float64).astype(TYPES[to])
    assert run(device, conversion(start, to, width), np.zeros_like(expected), x).tobytes() == expected.tobytes()


@pytest.mark.parametrize("threads", [32, 128, 1024])
def test_reductions(device, threads):
    x = np.random.default_rng(0).integers(-50, 10, (2, threads)).astype(np.float32)
    found = run(device, reductions(threads), np.zeros((2, threads, 4), np.float32), x, grid=(2, 1, 1), threads=threads)
    whole = np.stack([x.sum(1), (x * x).sum(1), x.max(1)], axis=1)
    np.testing.assert_array_equal(found[..., :3], np.broadcast_to(whole[:, None], (2, threads, 3)))
    np.testing.assert_array_equal(found[..., 3].ravel(), x.reshape(-1, 8).sum(1).repeat(8))


def test_atomics_and_coherent_loads(device):
    assert run(device, source("last_block_sums"), np.zeros(84, np.float32), grid=(20, 1, 1))[0] == sum(range(1, 21))


def check_product(device, name):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-8, 9, (rows, 48)).astype(TYPES[name]) for rows in (16, 8))
    found = run(device, source("product", f"using T = {name};"), np.zeros((16, 8), np.float32), a, b, a[0].nbytes // 32)
    np.testing.assert_array_equal(found, a.astype(float) @ b.astype(float).T)


@pytest.mark.parametrize("name", ["half", "bfloat16", "float"])
def test_a_pipelined_matrix_product(device, name):
    if name != "half" and device.capability < (8, 0):
        pytest.skip("needs compute capability 8.0")
    check_product(device, name)


def test_a_pipelined_matrix_product_on_turing(emulator):
    check_product(open_device(TURING), "half")


def test_the_probes_compile():
    sources = [source(name) for name in ("add", "place", "reverse_through_shared", "last_block_sums")]
    sources += [source("product", "using T = half;"), reductions(128), *(conversion(*each) for each in CONVERSIONS)]
    assert {usage.stack_bytes for usage in assert_compiles(sources).values()} == {0}
