"""What a user is told when the GPU cannot be used."""

import subprocess
import sys

import pytest

from gpurt import Error
from gpurt.device import compiler, device, driver, open_device
from tests.emulator import VOLTA


@pytest.fixture
def unopened(cuda, monkeypatch):
    monkeypatch.setattr(device, "_devices", {})
    return monkeypatch


def run_script(pytestconfig, script):
    result = subprocess.run([sys.executable, "-c", script], cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_importing_touches_nothing(pytestconfig):
    script = """
import sys, numpy, gpurt.device
assert not gpurt.device.is_device_array(numpy.zeros(1))
loaded = [name for name in sys.modules if name.startswith(("cuda.bindings", "cupy"))]
print(loaded, "libcuda" in open("/proc/self/maps").read())
"""
    assert run_script(pytestconfig, script) == "[] False\n"


@pytest.mark.parametrize(("version", "message"), [(None, r"no NVIDIA driver.*gpurt\[cuda13\]"), (11080, "CUDA 12")])
def test_missing_or_old_driver(unopened, version, message):
    unopened.setattr(driver, "installed_version", lambda: version)
    with pytest.raises(Error, match=message):
        open_device(0)


@pytest.mark.parametrize(("version", "extra"), [(12040, "cuda12"), (13000, "cuda13")])
@pytest.mark.parametrize("module", ["cupy", "cuda.bindings.driver", "cuda.bindings.nvrtc"])
def test_missing_package_gives_the_pip_line_for_the_driver(unopened, module, version, extra):
    unopened.setattr(driver, "installed_version", lambda: version)
    unopened.setitem(sys.modules, module, None)
    compiler.version.cache_clear()
    with pytest.raises(Error, match=rf'Install it with: pip install "gpurt\[{extra}\]"'):
        open_device(0)


def test_packages_newer_than_the_driver(unopened):
    unopened.setattr(driver, "installed_version", lambda: 12080)
    unopened.setattr(compiler, "version", lambda: (13, 0))
    with pytest.raises(Error, match=r"stops at CUDA 12.*gpurt\[cuda12\]"):
        open_device(0)


@pytest.mark.parametrize("index", [-1, 99])
def test_absent_index(cuda, index):
    with pytest.raises(Error, match=f"cuda:{index} was asked for"):
        open_device(index)


def test_no_gpu_behind_the_driver(emulator, unopened):
    emulator.unplugged = True
    with pytest.raises(Error, match=r"offers none.*CUDA_VISIBLE_DEVICES"):
        open_device(0)


def test_old_gpu(emulator):
    with pytest.raises(Error, match=r"7\.5 or later.*has 7\.0"):
        open_device(VOLTA)


@pytest.mark.parametrize(
    ("parent", "child", "expected"),
    [
        ("pass", "open_device(0)", "worked"),
        ("open_device(0)", "open_device(0)", "spawn"),
        (
            "gpu = open_device(0)\nwith gpu.activate(): held = gpu.allocate(8)",
            "del held\n        with gpu.activate(): pass",
            "spawn",
        ),
        ("import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)", "open_device(0)", "spawn"),
    ],
    ids=["after import", "after opening", "with live memory", "after another library"],
)
def test_fork(pytestconfig, emulated, parent, child, expected):
    script = f"""
import os, warnings, gpurt, tests.emulator
from gpurt.device import open_device
warnings.simplefilter("ignore", DeprecationWarning)
if {emulated}: tests.emulator.install()
{parent}
if os.fork() == 0:
    try:
        {child}
        print("worked", flush=True)
    except gpurt.Error as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    assert expected in run_script(pytestconfig, script)
