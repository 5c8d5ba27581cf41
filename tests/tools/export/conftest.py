import importlib
import itertools
import sys
from pathlib import Path

import numpy as np
import pytest

from gpurt.tools.export import export_python
from tests.cases.builder import Builder

_serials = itertools.count()


@pytest.fixture
def exported(tmp_path, monkeypatch):
    """Exports a model's file, and imports the package."""
    names = []

    def export(path, device="cpu", precision="fp32"):
        folder = tmp_path / f"exported_{next(_serials)}"
        names.append(export_python(str(path), folder, device, precision))
        monkeypatch.syspath_prepend(folder)
        return importlib.import_module(names[-1])

    yield export
    for name in [name for name in sys.modules if name.partition(".")[0] in names]:
        del sys.modules[name]


@pytest.fixture
def saved(tmp_path):
    """Gives the path of the model that `build(g)` describes."""

    def save(build):
        builder, path = Builder(), tmp_path / "built.onnx"
        path.write_bytes(builder.model(build(builder)).SerializeToString())
        return path

    return save


@pytest.fixture
def dense(saved):
    return saved(lambda g: g.Relu(g.MatMul(g.input("n", 4), g.weight(4, 3))))


@pytest.fixture
def only_numpy(tmp_path):
    (site := tmp_path / "site").mkdir()
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (site / path.name).symlink_to(path)
    return site


@pytest.fixture
def on_gpu(exported, cuda, emulated, request):
    """The package has its own copy of the device seam, so the emulator's compiler goes into that."""

    def export(path, precision="fp32"):
        package = exported(path, "cuda", precision)
        if emulated:
            compiler = importlib.import_module(f"{package.__name__}.device.compiler")
            compiler.compile_kernels = request.getfixturevalue("emulator")._compile
        return package

    return export
