"""Users' ops in exported packages, which have neither gpurt nor the user's module."""

import importlib
import math
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import gpurt
from gpurt.tools.export import export_python
from tests.inference.fixtures.samples import sample

X = np.arange(12, dtype=np.float32).reshape(3, 4) / 4 - 1
HEADER = "import numpy as np\nimport gpurt\n"

NEIGHBOUR = """
SCALE = 10
def shifted(x, by=SCALE):
    return x + by + SCALE
"""
USERS_OPS = '''
import functools, math, xml.sax.saxutils
from math import erf
from typing import TYPE_CHECKING
from numpy import exp, float32
from neighbour import shifted
if TYPE_CHECKING:
    from absent import Array

SCALE = np.float32(0.5)
TABLES = {"ramp": np.arange(4, dtype=np.float32), "cut": slice(1, None), "unit": 1j}
SEEN = []

def logged(function):
    @functools.wraps(function)
    def wrapper(*arrays, **attributes):
        SEEN.append(function.__name__)
        return function(*arrays, **attributes)
    return wrapper

@functools.cache
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)

@gpurt.custom_op()
def double(x):
    return x * 2

def make(offset):
    total = functools.partial(np.sum, axis=1)

    @gpurt.custom_op(NAME, shape=lambda x, y=None, **_: [x.shape, (x.shape[:1], np.float64)])
    @logged
    def mix(x: "Array", y: np.ndarray | None = None, *, gain: float = SCALE * 6, text="") -> "Array":
        """Two
        lines."""
        from statistics import fmean
        length = len(xml.sax.saxutils.escape(text) + """a
b""")
        errors = np.array([erf(each) for each in x.flat], float32).reshape(x.shape)
        first = shifted(double(errors)) * gain * SCALE + TABLES["ramp"] + offset + factorial(3) + length
        return first, total(exp(x[:, TABLES["cut"]].astype(float))) * math.pi + fmean([1, 3]) + (SEEN[-1] == "mix")

make(100)
'''
USER = """
import importlib.util, sys
sys.path[:0] = sys.argv[1:]
assert not any(map(importlib.util.find_spec, ["gpurt", "onnx", "users_ops", "neighbour"]))
import numpy as np, package
results = package.run(np.load("x.npy"))
np.savez("results.npz", *(results if isinstance(results, tuple) else [results]))
"""


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Writes and imports the user's module."""

    def run(source):
        (tmp_path / "neighbour.py").write_text(NEIGHBOUR)
        (tmp_path / "users_ops.py").write_text(HEADER + source)
        monkeypatch.syspath_prepend(tmp_path)
        importlib.import_module("users_ops")

    yield run
    for name in ("users_ops", "neighbour"):
        sys.modules.pop(name, None)


def model_with(folder, op_type, outputs=1, **attributes):
    """Each of the op's results for -x."""
    names = [f"y{index}" for index in range(outputs)]
    nodes = [helper.make_node("Neg", ["x"], ["t"]), helper.make_node(op_type, ["t"], names, domain="my", **attributes)]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 4])
    graph = helper.make_graph(nodes, "g", [x], [onnx.ValueInfoProto(name=name) for name in names])
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("my", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), folder / "model.onnx")
    return folder / "model.onnx"


def run_alone(model, x, site):
    folder = site.parent
    export_python(str(model), folder / "package")
    np.save(folder / "x.npy", x)
    subprocess.run([sys.executable, "-I", "-S", "-c", USER, folder / "package", site], cwd=folder, check=True)
    return list(np.load(folder / "results.npz").values())


def test_what_users_write_runs_with_only_numpy(define, only_numpy, tmp_path):
    op_type = "Mix'\"\nraise SystemExit #"
    define(f"NAME = {'my::' + op_type!r}" + USERS_OPS)
    first, second = run_alone(model_with(tmp_path, op_type, 2, text="<'"), X, only_numpy)
    errors = np.vectorize(math.erf)(-X)
    np.testing.assert_allclose(first, (2 * errors + 20) * 1.5 + [0, 1, 2, 3] + 100 + 6 + len("&lt;'a\nb"), rtol=1e-6)
    np.testing.assert_allclose(second, np.exp(-X[:, 1:].astype(float)).sum(1) * math.pi + 3)
    assert (first.dtype, second.dtype) == (np.float32, np.float64)


def test_in_a_paddle_model(define, exports, only_numpy, tmp_path):
    folder = shutil.copytree(exports["pir"] / "small", tmp_path / "model")
    program = folder / "inference.json"
    assert program.read_text().count('"1.relu"') == 1
    program.write_text(program.read_text().replace('"1.relu"', '"3.exported_relu"'))
    define("@gpurt.custom_op()\ndef exported_relu(x):\n    return np.maximum(x, 0)")
    (result,) = run_alone(folder, sample((1, 1, 7, 7)), only_numpy)
    np.testing.assert_allclose(result, np.load(folder / "expected.npz")["7"], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("statements", [None, "out[i] = x[i] * x[i] + by;"])
def test_on_a_gpu(statements, define, on_gpu, tmp_path):
    define(f"@gpurt.custom_op('my::Square', cuda={statements!r})\ndef f(x, *, by=1.0):\n    return x * x + by")
    package = on_gpu(model_with(tmp_path, "Square", by=3.0))
    assert hasattr(package, "custom_ops") == (statements is None)
    for x in (X, X[:1], X):
        np.testing.assert_array_equal(package.run(x), x * x + 3)


@pytest.mark.parametrize(
    "source",
    [
        "from mpmath import cbrt\ndef f(x):\n    return x * float(cbrt(8))",
        "import mpmath as m\ndef f(x):\n    return x * float(m.cbrt(8))",
        "from mpmath.libmp import isqrt\ndef f(x):\n    return x * isqrt(4)",
        "def f(x):\n    import mpmath\n    return x * float(mpmath.cbrt(8))",
    ],
)
def test_a_library_becomes_a_dependency(source, define, only_numpy, tmp_path):
    define(source + "\ngpurt.custom_op('my::Twice')(f)")
    (only_numpy / "mpmath").symlink_to(Path(sys.modules["mpmath"].__file__).parent)
    np.testing.assert_array_equal(run_alone(model_with(tmp_path, "Twice"), X, only_numpy), [-2 * X])
    project = tomllib.loads((tmp_path / "package/pyproject.toml").read_text())["project"]
    assert project["dependencies"] == ["numpy>=2.0", f"mpmath>={sys.modules['mpmath'].__version__}"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("f = lambda x: x", "a lambda.* Write that with def"),
        ("exec('def f(x): return x')", r"no source for f\. Define it in a \.py file"),
        (
            "RANDOM = np.random.default_rng()\ndef f(x): return RANDOM.permuted(x)",
            "RANDOM is an object of type Generator",
        ),
        ("class Box: size = 2\ndef f(x): return x * Box.size", "Box is an object of type type.* Use numbers"),
        ("import neighbour\ndef f(x): return neighbour.shifted(x)", "the module neighbour.* top of the file"),
        ("def f(x):\n    from neighbour import shifted\n    return shifted(x)", "the module neighbour"),
        ("def f(x): return gpurt.ops.relu(x)", "the module gpurt"),
        ("def f(x):\n    global LAST\n    LAST = x\n    return x", "assigns to LAST"),
        ("def f(x): return x + np.load(__file__ + '.npy')", "uses __file__"),
    ],
)
def test_what_cannot_be_carried_is_refused(source, message, define, tmp_path):
    define(source + "\ngpurt.custom_op('my::Refused')(f)")
    with pytest.raises(gpurt.Error, match=f"Cannot export the op 'my::Refused': .*{message}"):
        export_python(str(model_with(tmp_path, "Refused")), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_file_that_was_edited_after_its_import_is_refused(define, tmp_path):
    define("@gpurt.custom_op('my::Edited')\ndef f(x):\n    return x + 1")
    path = tmp_path / "users_ops.py"
    path.write_text(path.read_text().replace("+", "-"))
    with pytest.raises(gpurt.Error, match="has changed since f was loaded"):
        export_python(str(model_with(tmp_path, "Edited")), tmp_path / "out")


@pytest.mark.parametrize(
    ("result", "message"),
    [("x[:, 1:]", "its shape rule says"), ("x.astype(int)", "its shape rule says"), ("np.abs(x, out=x)", "read-only")],
)
def test_the_package_holds_the_function_to_its_contract(result, message, define, exported, tmp_path):
    define(f"@gpurt.custom_op('my::Wrong')\ndef f(x):\n    return {result}")
    package = exported(model_with(tmp_path, "Wrong"))
    with pytest.raises(package.Error, match=message):
        package.run(X)
