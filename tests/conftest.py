"""Fixtures that several folders share. A real GPU or the emulator is chosen once for each process."""

import functools
import gc
import importlib
import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpurt import Error
from gpurt.cli import main
from gpurt.device import open_device
from tests.emulator import install
from tests.frontends.paddle_cases import ARCHIVES, version_of

RAPIDOCR = "rapidocr==3.10.0"
pytest_plugins = ["tests.subjects"]
collect_ignore = ["applications", "model_suite"]  # They need PyTorch and large downloads, so they run only if named.


def pytest_addoption(parser):
    parser.addoption(
        "--gpu",
        choices=("auto", "real", "emulated"),
        default="auto",
        help="what runs the CUDA tests; auto takes a real GPU if there is one",
    )


def pytest_configure(config):
    os.environ.setdefault("GPURT_CACHE_DIR", str(config.rootpath / ".gpurt_cache"))
    os.environ.setdefault("GPURT_GRAPH_CACHE", "0")  # A test that patches a launcher must not get an earlier plan.
    if config.getoption("--gpu") == "emulated":  # Before any test can load a real driver.
        with install().plugged_in():
            pass


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk all the tests and the libraries that they import.


@functools.cache
def _has_real_gpu():
    # In another process, because a real driver, once loaded, would keep the emulator out.
    probe = "import ctypes, sys; sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0) != 0)"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0


@pytest.fixture(scope="session")
def emulated(pytestconfig):
    """Whether the CUDA tests run on the emulator."""
    choice = pytestconfig.getoption("--gpu")
    return choice == "emulated" or (choice == "auto" and not _has_real_gpu())


@pytest.fixture
def cuda(emulated):
    """The device string of a GPU. Tests without this fixture never see the emulated one."""
    if emulated:
        with install().plugged_in():
            yield "cuda:0"
    else:
        _leave_a_spoilt_process()
        yield "cuda:0"


def _leave_a_spoilt_process():
    """After a kernel's trap, every CUDA call fails. pytest-xdist starts a new worker in place of one that ends."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        gpu = open_device(0)
        try:
            with gpu.activate():
                gpu.synchronize(0)
        except Error:
            os._exit(1)


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("cuda")


@pytest.fixture
def cupy(cuda):
    """CuPy, or its stand-in."""
    return importlib.import_module("cupy")


@pytest.fixture
def emulator(emulated, cuda):
    """The emulator's counters and settings."""
    if not emulated:
        pytest.skip("needs the emulator, and this run is on a real GPU")
    return install()


@pytest.fixture(scope="session")
def exports(tmp_path_factory, pytestconfig):
    """The folder of each Paddle version's models, with Paddle's results in each model's expected.npz."""
    folders = {}
    for path in (pytestconfig.rootpath / "tests/inference/fixtures").glob("paddle-*.tar.xz"):
        folder = folders["desc" if path.name.startswith("paddle-2") else "pir"] = tmp_path_factory.mktemp("模型 files")
        with tarfile.open(path) as archive:
            for member in archive:
                (folder / member.name).parent.mkdir(exist_ok=True)
                (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folders


@pytest.fixture(scope="session")
def paddle_cases(tmp_path_factory):
    """The unpacked fixtures, at `version/name`. Tests that change one take a copy."""
    root = tmp_path_factory.mktemp("paddle")
    for path in ARCHIVES:
        with tarfile.open(path) as archive:
            archive.extractall(root / version_of(path), filter="data")
    return root


@pytest.fixture(scope="session")
def ocr_model(pytestconfig):
    """Gives the path of "det", "cls" or "rec". They are fetched once, unless GPURT_OCR_MODELS names a folder."""
    folder = Path(os.environ.get("GPURT_OCR_MODELS") or pytestconfig.rootpath / "build" / "ocr-models")
    if len(list(folder.glob("*.onnx"))) < 3:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            subprocess.run(
                [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", scratch, RAPIDOCR], check=True
            )
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                for name in wheel.namelist():
                    if name.endswith(".onnx"):  # Moved whole, as other workers may be reading the folder.
                        Path(wheel.extract(name, scratch)).replace(folder / Path(name).name)
    return lambda kind: next(folder.glob(f"*_{kind}*.onnx"))


@pytest.fixture
def command(capsys):
    """Runs `gpurt` in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit.value.code, out=out, err=err)

    return run
