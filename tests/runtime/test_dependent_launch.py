"""GPURT_EXPERIMENTS=dependent_launch."""

import re
from pathlib import Path

import numpy as np
import pytest

import gpurt
from gpurt.device import compiler, driver
from gpurt.kernels_cuda.launch import launcher
from tests.comparison import assert_matches
from tests.emulator import AMPERE, compile_with_nvrtc
from tests.planning import plan_for_h100


@pytest.fixture(autouse=True)
def switched_on(monkeypatch):
    monkeypatch.setenv("GPURT_EXPERIMENTS", "none,dependent_launch")


def call_thrice(layers, model):
    """Directly, by capture and by replay."""
    for seed in range(3):
        inputs = layers.inputs(seed, n=2, w=5)
        assert_matches(model(*inputs), layers.expected(*inputs))


def test_answers(cuda, layers):
    call_thrice(layers, layers.load(cuda))


def test_all_launches_but_the_first_are_dependent(emulator, layers):
    before = emulator.dependent_launches
    call_thrice(layers, layers.load("cuda"))
    assert emulator.dependent_launches - before == 2 + 2
    assert (emulator.graph_nodes, emulator.graph_depth) == (3, 3)


@pytest.mark.parametrize("reason", ["turned off", "old GPU", "old driver"])
def test_where_it_stays_off(emulator, layers, monkeypatch, reason):
    device = f"cuda:{AMPERE if reason == 'old GPU' else 0}"
    layers.load(device)  # Opening the GPU checks the driver against NVRTC.
    if reason == "turned off":
        monkeypatch.setenv("GPURT_EXPERIMENTS", "-dependent_launch")
    if reason == "old driver":
        monkeypatch.setattr(driver, "installed_version", lambda: 12020)
    before, model = emulator.dependent_launches, layers.load(device)
    call_thrice(layers, model)
    assert emulator.dependent_launches == before


def test_a_users_kernel_never_starts_early(emulator, cupy):
    doubled = gpurt.custom_op("DoubledBeforeAnyWait", cuda="out[i] = 2 * x[i];")(lambda x: 2 * x)
    x, before = np.arange(5, dtype=np.float32), emulator.dependent_launches
    assert_matches(gpurt.to_numpy(gpurt.compile(lambda x: doubled(doubled(x)))(cupy.asarray(x))), 4 * x)
    assert emulator.dependent_launches == before


def test_every_kernel_awaits_and_none_asks_for_loads_that_ignore_the_wait():
    """The emulator then checks that the wait comes early enough, in every block."""
    files = [path for path in Path(launcher.__file__).parents[1].rglob("*") if path.suffix in (".cu", ".cuh")]
    code = re.sub(r"//.*", "", "\n".join(path.read_text() for path in files))
    kernels = re.findall(r"__global__.*?^}", code, re.DOTALL | re.MULTILINE)
    assert len(kernels) == code.count("__global__") > 20
    functions = re.findall(r"^(?:template[^\n]*\s)?__device__[^(;]*?(\w+)\((.*?)^}", code, re.DOTALL | re.MULTILINE)
    waits = {"await_turn"}
    for _ in range(2):
        waits |= {name for name, body in functions if waits & set(re.findall(r"\w+", body))}
    assert [kernel[:200] for kernel in kernels if not waits & set(re.findall(r"\w+", kernel))] == []
    assert not re.findall(r"__restrict|__ldg|\bld\.[\w.:]*\bnc\b", code)


def test_no_load_can_move_above_the_wait(subject, monkeypatch, tmp_path):
    model = subject(lambda g: g.Softmax(g.input("n", 40)))
    (segment,) = plan_for_h100(model.path).segments
    nvrtc = compiler._nvrtc()
    monkeypatch.setenv("GPURT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(nvrtc, "nvrtcGetCUBINSize", nvrtc.nvrtcGetPTXSize)
    monkeypatch.setattr(nvrtc, "nvrtcGetCUBIN", nvrtc.nvrtcGetPTX)
    ptx = compile_with_nvrtc([segment.launches[0].kernel], (9, 0))[0].image.decode()
    assert "ld.global.nc" not in ptx
    assert re.search(r"griddepcontrol\S*|\b(ld|st)\.global", ptx)[0] == "griddepcontrol.wait;"
