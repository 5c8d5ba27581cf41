"""Whatever TensorRT gets wrong, the request gets the right answer and `explain()` the reason."""

import subprocess
import sys

import numpy as np
import pytest

import gpurt
from gpurt.trt import TensorRtOptions
from gpurt.trt.agreement import count_differences
from tests.trt.subject import explain, two_engines

ROWS = {"n": (2, 4, 8)}
AT_EACH_SIZE = [
    "set_input_shape",
    "set_tensor_address",
    "infer_shapes",
    "get_tensor_shape",
    "setDeviceMemory",
    "execute_async_v3",
]
AT_LOAD = [
    *("build_serialized_network", "deserialize_cuda_engine", "set_runtime_cache", "create_execution_context"),
    "set_optimization_profile_async",
]


@pytest.mark.parametrize("call", AT_LOAD + AT_EACH_SIZE)
def test_a_call_that_fails_at_load(rtx, subject, warnings, call):
    rtx.builds_for_real = False
    rtx.failing.add(call)
    model = subject(two_engines)
    executor = model.load(model.profile(**ROWS))
    model.check(executor, n=3)
    (warning,) = warnings()
    assert not executor.report.engines
    assert all(f"{call} was told to fail" in text for text in (warning, explain(executor)))


@pytest.mark.parametrize("call", AT_EACH_SIZE)
def test_a_call_that_fails_during_a_request(full, subject, warnings, call):
    model = subject(two_engines)
    executor = model.load(model.profile(**ROWS), excluded_ops={"Softsign"})
    full.failing.add(call)
    for rows in (3, 5):
        model.check(executor, n=rows)
    (warning,) = warnings()
    assert all(f"{call} was told to fail" in text for text in (warning, explain(executor)))


@pytest.mark.parametrize("error", [0.01, np.nan, np.inf])
def test_only_the_engine_that_disagrees_is_dropped(full, subject, warnings, error):
    def spoil(model, results):
        if any(node.op_type == "Tanh" for node in model.graph.node):
            results[0][-1, -1] += error
        return results

    full.spoil = spoil
    model = subject(two_engines)
    executor = model.load(model.profile(**ROWS), excluded_ops={"Softsign"})
    assert [engine.ops for engine in executor.report.engines] == [{"MatMul": 1, "Add": 1}]
    assert "disagrees with native kernels in 1 of 32 elements from Tanh node" in warnings()[0]
    model.check(executor, n=5)


def test_every_profile_is_checked(full, subject):
    full.spoil = lambda model, results: [each + (len(each) > 10) for each in results]
    model = subject(two_engines)
    executor = model.load(model.profile(**ROWS), model.profile(n=(9, 20, 30)))
    assert "disagrees" in explain(executor)
    model.check(executor, n=20)


def test_a_model_of_positive_numbers_is_checked_on_them(full, subject):
    full.spoil = lambda model, results: [each + 1 for each in results]
    model = subject(lambda g: g.ReduceSum(g.Log(g.input("n", 8))))
    assert "disagrees" in explain(model.load(model.profile(**ROWS)))


def test_made_up_integers_are_not_divided_by_zero(full, subject):
    def build(g):
        divisor = g.input("n", 8, dtype=np.int32, fill=lambda random, shape, sizes: random.integers(1, 5, shape))
        return g.Div(g.input("n", 8, dtype=np.int32), divisor)

    model = subject(build)
    executor = model.load(model.profile(**ROWS))
    assert executor.report.engines
    model.check(executor, n=3)


def test_masks_do_not_hide_a_difference():
    expected = np.array([np.finfo(np.float32).min, 1, 2], np.float32)
    assert count_differences(expected + np.float32([0, 0, 0.1]), expected, 1e-3) == 1


def test_an_op_that_the_parser_refuses_runs_between_engines(tensorrt, subject):
    def build(g):
        hidden = g.Tanh(g.input("n", 1, 4, 4))
        return g.Tanh(g.Resize(hidden, None, [1.0, 1.0, 0.5, 0.5], mode="linear", antialias=1))

    model = subject(build)
    executor = model.load(model.profile(**ROWS))
    assert len(executor.report.engines) == 2
    assert "1 x Resize, because TensorRT's parser refuses it" in explain(executor)
    assert "Antialiasing is not supported" in explain(executor)
    model.check(executor, n=5)


def test_without_the_package(subject, monkeypatch):
    for name in ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(gpurt.Error, match=r'pip install "gpurt\[tensorrt\]"'):
        subject(two_engines).build()


def test_a_version_that_is_too_old(full, subject):
    full.__version__ = "8.6.1"
    with pytest.raises(gpurt.Error, match=r"10\.1 or later, but found 8\.6\.1"):
        subject(two_engines).load()


def test_importing_the_backend_does_not_import_tensorrt():
    code = "import sys, gpurt.trt; sys.exit(any(name.startswith('tensorrt') for name in sys.modules))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("option", [{"min_subgraph_size": -1}, {"workspace_bytes": 1.5}, {"excluded_ops": "Conv"}])
def test_bad_options_are_named(option):
    with pytest.raises(gpurt.Error, match=next(iter(option))):
        TensorRtOptions(**option)
