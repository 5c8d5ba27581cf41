"""Runs the case table on NumPy and on the CUDA backend, against ONNX Runtime, and compiles its kernels with NVRTC."""

import os
import zlib

import pytest

import gpurt
from gpurt.plan import report
from tests.cases.table import all_cases
from tests.comparison import assert_all_match
from tests.nvrtc import CAPABILITIES, assert_compiles, assert_well_formed

CASES = [pytest.param(case, id=case.name) for case in all_cases()]
GPU_CASES = [
    pytest.param(case, precision, id=f"{case.name}-{precision}")
    for case in all_cases()
    for precision in case.precisions
]


@pytest.fixture(scope="session")
def compiled_everywhere(tmp_path_factory):
    """A folder with a file for each such kernel. pytest-xdist's workers share it."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "compiled"
    folder.mkdir(exist_ok=True)
    return folder


def check_sizes(case, path, builder, model):
    reference = case.reference(path)
    for sizes in case.sizes:
        feeds = builder.feeds(sizes)
        assert_all_match(model.run(feeds), reference.run(None, feeds), model.precision, f"at {sizes}")


@pytest.mark.parametrize("case", CASES)
def test_numpy(case, tmp_path):
    path, builder = case.save(tmp_path)
    check_sizes(case, path, builder, gpurt.load(path, device="cpu"))


@pytest.mark.parametrize(("case", "precision"), GPU_CASES)
def test_cuda(case, precision, cuda, emulated, tmp_path, monkeypatch, request, compiled_everywhere):
    # Each buffer gets its own guard bytes and poison, or its own bounds under compute-sanitizer.
    monkeypatch.setenv("GPURT_SEPARATE_BUFFERS", "1")
    if case.experiments is not None:
        monkeypatch.setenv("GPURT_EXPERIMENTS", f"none,{case.experiments}")
    if emulated:
        monkeypatch.setattr(request.getfixturevalue("emulator")._state, "watches_every_launch", 1)
    path, builder = case.save(tmp_path)
    model = gpurt.load(path, device=f"cuda:{case.gpu}" if emulated and case.gpu else cuda, precision=precision)
    assert sorted({step.node.op_type for step in report.fallbacks(model._plan)}) == sorted(case.host_ops), (
        model.explain()
    )
    check_sizes(case, path, builder, model)
    launches = [launch for segment in model._plan.segments for launch in segment.launches]
    if case.launches is not None and precision == case.precisions[0]:
        assert sum(not launch.is_alternative for launch in launches) == case.launches, model.explain()
    if emulated:
        check_with_nvrtc([launch.kernel for launch in launches], precision, compiled_everywhere)


def check_with_nvrtc(sources, precision, compiled_everywhere):
    """A kernel's first form compiles for every architecture, and further forms pass NVRTC's front end for one.

    With GPURT_COMPILE_ALL=1, every form compiles for all. Hopper's own always compile for Hopper.
    """
    usable = CAPABILITIES[1:] if precision in ("bf16", "tf32") else CAPABILITIES
    for source in dict.fromkeys(sources):
        if source.function.startswith(("hopper_", "cluster_")):
            assert_compiles([source], [(9, 0)])
        elif (compiled_everywhere / source.function).exists() and os.environ.get("GPURT_COMPILE_ALL") != "1":
            assert_well_formed(source, usable[zlib.crc32(source.definitions.encode()) % len(usable)])
        else:
            assert_compiles([source], usable)
            (compiled_everywhere / source.function).touch()
