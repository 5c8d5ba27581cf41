"""`install()` and `gpurt exec`, each in a process of its own."""

import importlib.metadata
import subprocess
import sys

import pytest

import gpurt.onnxruntime
from gpurt.support.real_onnxruntime import STAND_IN_FOLDER
from tests.onnxruntime_api.subjects import parsed

CHECK = """
import importlib.metadata, sys
import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
import gpurt.onnxruntime

assert onnxruntime is gpurt.onnxruntime and InvalidArgument is onnxruntime.InvalidArgument
assert importlib.metadata.version("onnxruntime-gpu") == onnxruntime.__version__
assert onnxruntime.InferenceSession("negate.onnx").run(None, {"x": np.ones(1, "f")}) == [-1]
"""


@pytest.fixture
def python(tmp_path):
    model = parsed("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    (tmp_path / "negate.onnx").write_bytes(model.SerializeToString())

    def run(program, *arguments):
        (tmp_path / "app.py").write_text(program)
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=tmp_path)

    return run


def test_exec_hands_on_arguments_and_status_and_reaches_child_processes(python):
    program = """
import subprocess, sys
print(__name__, sys.argv, flush=True)
subprocess.run([sys.executable, "-c", sys.argv[1]], check=True)
sys.exit(7)
"""
    finished = python(program, "-m", "gpurt", "exec", "app.py", CHECK, "--help", "--device")
    assert (finished.returncode, finished.stdout) == (7, f"__main__ {['app.py', CHECK, '--help', '--device']}\n")


@pytest.mark.parametrize("first", ["", "import onnxruntime"])
def test_the_backend_and_the_tools_still_come_from_the_real_one(python, first):
    program = f"""
{first}
import gpurt.onnxruntime
gpurt.onnxruntime.install()
gpurt.onnxruntime.install()
model = gpurt.load("negate.onnx", "cpu", backend="onnxruntime")
assert type(model._executor._session).__module__.startswith("onnxruntime.capi")
assert model([2]) == -2
{CHECK}
from onnxruntime.quantization import quantize_dynamic
"""
    finished = python(program, "app.py")
    assert finished.returncode == 0, finished.stderr


def test_without_the_real_one(python):
    program = f"""
import gpurt.onnxruntime
gpurt.support.real_onnxruntime.find = lambda: None
gpurt.onnxruntime.install()
{CHECK}
from onnxruntime.transformers.io_binding_helper import TypeHelper
assert "stand_in" in sys.modules[TypeHelper.__module__].__file__
assert TypeHelper.ort_type_to_numpy_type("tensor(float16)") is np.float16
gpurt.load("negate.onnx", "cpu", backend="onnxruntime")
"""
    assert 'pip install "gpurt[onnxruntime]"' in python(program, "app.py").stderr.splitlines()[-1]


def test_the_records_give_the_packages_version():
    versions = {each.version for each in importlib.metadata.distributions(path=[str(STAND_IN_FOLDER)])}
    assert versions == {gpurt.onnxruntime.__version__}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "needs a program"), (["absent.py"], "there is no absent.py"), (["--device", "tpu", __file__], "'tpu'")],
)
def test_exec_names_a_mistake(command, arguments, message):
    finished = command("exec", *arguments)
    assert finished.status == 1 and message in finished.err
