"""A package runs on gpurt's own files, which need nothing that it lacks."""

import ast
import math
import subprocess
import sys
from pathlib import Path

import pytest

import gpurt
from gpurt import numpy_ops
from gpurt.numpy_ops.registry import OPERATORS
from gpurt.tools.export.codegen.copies import copies_of

FAMILIES = {OPERATORS[name].function.__module__ for name in numpy_ops.op_names()}
FOR_CPU = [
    *FAMILIES,
    "gpurt.graph.shapes.numbers",
    "gpurt.runtime.custom_calls",
    "gpurt.runtime.exported.predictor",
    "gpurt.runtime.exported.weights",
]
GENERATED = {"__init__.py", "model.py", "ops.py", "weights.py", "launches.py"}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_copied_file_equals_gpurts_own(device, exported, dense):
    root = Path(exported(dense, device).__file__).parent
    paths = {path.relative_to(root).as_posix() for path in root.rglob("*.py") if path.stat().st_size} - GENERATED
    assert {"numpy_ops/registry.py", "runtime/inputs.py"} <= paths
    assert ("runtime/core/context.py" in paths) == (device == "cuda")
    for path in paths:
        assert (root / path).read_bytes() == (Path(gpurt.__file__).parent / path).read_bytes(), path


def libraries_in(statements):
    names = {each.name for node in statements if isinstance(node, ast.Import) for each in node.names}
    names |= {node.module for node in statements if isinstance(node, ast.ImportFrom) and not node.level}
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names


@pytest.mark.parametrize(
    ("modules", "at_import", "later"),
    [(FOR_CPU, {"numpy"}, {"ml_dtypes"}), (["gpurt.runtime.exported.gpu"], {"numpy", "platformdirs"}, {"rich"})],
)
def test_portable_modules_keep_to_their_imports(modules, at_import, later):
    for path, source in copies_of(modules).items():
        tree = ast.parse(source)
        nested = [node for node in ast.walk(tree) if node not in tree.body]
        assert libraries_in(tree.body) <= at_import, path
        assert libraries_in(nested) <= later, path
        assert not any(isinstance(node, ast.ImportFrom) and node.level for node in nested), path


def test_every_op_loads_under_another_name_with_only_numpy(only_numpy, tmp_path):
    for path, source in copies_of(FOR_CPU).items():
        (only_numpy / "other" / path).parent.mkdir(parents=True, exist_ok=True)
        (only_numpy / "other" / path).write_bytes(source)
    program = f"""
import sys
sys.path.append(sys.argv[1])
import numpy, {", ".join(name.replace("gpurt", "other") for name in FOR_CPU)}
ops = other.numpy_ops.registry.OPERATORS
x = numpy.float32(0.5)[None]
print(ops["Erf"](ops["Cast"](x, to=11))[0], ops["QuantizeLinear"](x, x / 1000)[0], *sorted(ops))
"""
    printed = subprocess.check_output([sys.executable, "-I", "-S", "-c", program, only_numpy], text=True)
    assert printed.split() == [str(math.erf(0.5)), "255", *numpy_ops.op_names()]


def test_advice_on_what_to_install_names_the_packages_own_extras(exported, dense):
    assert exported(dense, "cuda").device.driver.pip_line().startswith('pip install "EXPORTED_FOLDER[cuda1')
