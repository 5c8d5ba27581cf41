"""`gpurt inspect --target`."""

import json

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.build.architectures import ARCHITECTURES, find_architecture
from gpurt.device import KernelSource
from gpurt.device.compiler import measure_kernels
from tests.cases.builder import Builder


@pytest.fixture
def inspect(command, tmp_path):
    def run(build, *arguments):
        g = Builder()
        onnx.save(g.model(build(g)), tmp_path / "model.onnx")
        return command("inspect", tmp_path / "model.onnx", *arguments)

    return run


def layer(g):
    return g.Softmax(g.MatMul(g.input("n", 64), g.weight(64, 48)))


def test_each_launch_has_its_work_and_its_roofline(inspect):
    found = json.loads(inspect(layer, "--target=sm_90", "--shape=x0=4096x64", "--json").out)
    product, softmax = found["launches"]
    assert (product["flops"], product["bytes"]) == (2 * 4096 * 64 * 48, 4 * (4096 * 64 + 64 * 48 + 4096 * 48))
    assert (softmax["flops"], softmax["bytes"]) == (0, 2 * 4 * 4096 * 48)
    assert softmax["modelled_us"] == pytest.approx(softmax["bytes"] / 3.35e12 * 1e6)
    for each in found["launches"]:
        assert each["spill_bytes"] == 0 and 8 < each["registers"] <= 255
        assert each["filled"] == min(each["blocks"] / 132, 1)
    assert found["summary"]["launches"] == 2


def test_the_text_counts_small_launches_and_calls_its_times_modelled(inspect):
    text = inspect(layer, "--target=9.0", "--shape=x0=1x64:2x64:4096x64").out
    assert "2 launches, 2 on under half of the 132 SMs, 0 with spills. Modelled time: " in text
    assert "0 launches" in inspect(layer, "--target=9.0", "--shape=x0=0x64").out


def test_launches_that_the_data_decides_are_said_to_be_left_out(inspect):
    result = inspect(
        lambda g: g.Neg(g.Range(np.int64(0), g.ArgMax(g.input(99), keepdims=0), np.int64(1))), "--target=sm_75"
    )
    assert "1 launches" in result.out and "1 more segment(s) are left out" in result.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shape=x0=2x65"], "Expected size 64 along axis 1"),
        (["--shape=x0=2x65:2x65:2x65", "--device=cpu"], "Expected size 64 along axis 1"),
        (["--shape=y=2x64", "--device=cpu"], "no input has that name"),
        (["--target=sm_90", "--shape=x0=2x64x1"], "Expected rank 2"),
        (["--target=sm_90"], "Fill them in as --shape x0=?x64."),
        (["--target=sm_61"], "sm_75 (T4)"),
        (["--target=sm_90", "--device=cpu"], "Leave out --device"),
        (["--target=sm_75", "--precision=bf16", "--shape=x0=2x64"], "bf16 needs compute capability 8.0"),
    ],
)
def test_options_that_do_not_fit_are_errors_and_the_model_is_not_blamed(inspect, arguments, message):
    result = inspect(layer, *arguments)
    assert result.status == 1 and message in result.err and "does not load" not in result.out


def test_a_size_that_an_inner_layer_refuses_is_an_error(inspect):
    result = inspect(lambda g: g.Add(g.input("n"), g.input("m")), "--target=sm_80", "--shape=x0=3", "--shape=x1=4")
    assert result.status == 1 and "cannot run at this size" in result.err


def test_spellings_of_a_target():
    assert {find_architecture(name).name for name in ("sm_90", "SM90", "sm_90a", "9.0", "90", "compute_90")} == {
        "sm_90"
    }
    assert [find_architecture(each.name) for each in ARCHITECTURES] == list(ARCHITECTURES)
    assert find_architecture("12.0").capability == find_architecture("sm_120f").capability == (12, 0)
    with pytest.raises(gpurt.Error, match="no description"):
        find_architecture("sm_9")


@pytest.mark.parametrize(
    ("threads", "registers", "shared_bytes", "blocks"),
    [(32, 16, 0, 32), (256, 32, 0, 8), (128, 168, 0, 3), (128, 169, 0, 2), (128, 32, 76 << 10, 2)],
)
def test_occupancy_is_the_tightest_limit(threads, registers, shared_bytes, blocks):
    assert find_architecture("sm_90").blocks_per_multiprocessor(threads, registers, shared_bytes) == blocks


def test_a_planted_spill_is_seen(tmp_path):
    (tmp_path / "spill.cu").write_text("""
        template <class Config> __global__ void __launch_bounds__(1024, 2) spill(volatile float* x) {
            float held[64];
            _Pragma("unroll") for (int i = 0; i < 64; ++i) held[i] = x[i];
            _Pragma("unroll") for (int i = 0; i < 64; ++i) x[i] = held[63 - i];
        }""")
    (usage,) = measure_kernels([KernelSource(tmp_path / "spill.cu", "spill", "struct Config {};")], (9, 0))
    assert usage.registers <= 32 and usage.spill_bytes >= 32 * 4
