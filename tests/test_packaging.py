"""The package as users install it: from a wheel and from git, used from another folder."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from examples.text_lines import MODEL_PATH, decode, render

pytestmark = pytest.mark.network  # Building fetches setuptools.
ROOT = Path(__file__).parents[1]


def run(*command, **options):
    finished = subprocess.run(command, capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    for name in ("gpurt", "kernels_cuda", "trt"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """An environment of its own, so that it has only the dependencies that gpurt declares."""
    run(sys.executable, "-m", "venv", "--without-pip", folder := tmp_path_factory.mktemp("venv"))
    return folder


def assert_installs_and_reads(requirement, venv, folder):
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
    run(*pip, "uninstall", "--yes", "gpurt")
    run(*pip, "install", "-q", "--no-compile", requirement)
    np.save(folder / "line.npy", render("From a wheel")[None, None])
    run(venv / "bin/gpurt", "run", MODEL_PATH, "--input", "image=line.npy", "--output", "out.npz", cwd=folder)
    (scores,) = np.load(folder / "out.npz").values()
    assert decode(scores[0]).strip() == "From a wheel"


def test_the_wheel_holds_every_source_and_runs(source, venv, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, source)
    (wheel,) = tmp_path.glob("*.whl")
    expected = {
        str(Path("gpurt", path.relative_to(ROOT / "gpurt" if name == "gpurt" else ROOT)))
        for name in ("gpurt", "kernels_cuda", "trt")
        for path in (ROOT / name).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("gpurt/")} == expected
    assert_installs_and_reads(wheel, venv, tmp_path)


def test_installs_from_git_and_runs(source, venv, tmp_path):
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m."],
    ):
        run("git", *command, cwd=source)
    assert_installs_and_reads(f"git+{source.as_uri()}", venv, tmp_path)
