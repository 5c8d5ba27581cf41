"""GPURT_EXPERIMENTS=dependent_launch."""

import re
from pathlib import Path

import numpy as np
import pytest

import gpurt
from gpurt.device import KernelSource, compiler, driver
from gpurt.device.dependent import awaiting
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
    assert not any(kernel.awaits for kernels in model._executor.loaded.kernels.values() for kernel in kernels)


def test_a_users_kernel_awaits_without_saying_so(emulator, cupy):
    doubled = gpurt.custom_op("DoubledBeforeAnyWait", cuda="out[i] = 2 * x[i];")(lambda x: 2 * x)
    x, before = np.arange(5, dtype=np.float32), emulator.dependent_launches
    assert_matches(gpurt.to_numpy(gpurt.compile(lambda x: doubled(doubled(x)))(cupy.asarray(x))), 4 * x)
    assert emulator.dependent_launches - before == 1


def test_every_kernel_of_ours_can_await():
    sources = [
        KernelSource(path, function, "")
        for path in Path(launcher.__file__).parents[1].rglob("*.cu")
        for function in re.findall(r"__global__[^{]*?\b([a-z]\w*)\((?:const|typename|float)", path.read_text())
    ]
    assert len(sources) > 20
    assert [source.function for source in awaiting(sources) if not source.awaits] == []


@pytest.mark.parametrize(
    ("text", "awaits"),
    [
        ("__global__ void __launch_bounds__(32) k(float* x) /* { */ { *x = 1; }  // __ldg", True),
        ("__global__ void k(float* x) { *x = __ldg(x + 1); }", False),
        ('__global__ void k(float* x) { asm("ld.global.nc.f32 %0, [%1];" : "=f"(*x) : "l"(x)); }', False),
        ("// __global__ void k(float* x) {\nKERNEL(k) { *x = 1; }", False),
        ("__global__ void other(float* x) { k(x); }", False),
    ],
)
def test_a_kernel_that_may_not_await_is_left_as_it_is(tmp_path, text, awaits):
    (path := tmp_path / "k.cu").write_text(f'#include "common.cuh"\n{text}\n')
    assert awaiting([KernelSource(path, "k", "")])[0].awaits == awaits


def test_no_load_can_move_above_the_wait(subject, monkeypatch, tmp_path):
    """The depthwise kernel's pointers are `__restrict__`."""
    model = subject(lambda g: g.Conv(g.input(1, 8, "h", "w"), g.weight(8, 1, 3, 3), group=8))
    (segment,) = plan_for_h100(model.path).segments
    plain = next(launch.kernel for launch in segment.launches if launch.kernel.function == "depthwise")
    nvrtc = compiler._nvrtc()
    monkeypatch.setenv("GPURT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(nvrtc, "nvrtcGetCUBINSize", nvrtc.nvrtcGetPTXSize)
    monkeypatch.setattr(nvrtc, "nvrtcGetCUBIN", nvrtc.nvrtcGetPTX)
    before, after = (each.image.decode() for each in compile_with_nvrtc([plain, *awaiting([plain])], (9, 0)))
    assert "ld.global.nc" in before and "griddepcontrol" not in before
    assert "ld.global.nc" not in after
    assert re.search(r"griddepcontrol\S*|\b(ld|st)\.global|\bbra\b", after)[0] == "griddepcontrol.wait;"
