"""Each mistake gets a `gpurt.Error` with the cause and the remedy, and leaves the model usable."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import gpurt
from tests.comparison import assert_matches
from tests.emulator import TURING

X = np.ones((1, 2, 8), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model(image=X), r"No input is named 'image'. The model takes 'x0': float32 \[n, w, 8\]"),
        (lambda model: model.run({}), "No value was given for 'x0'"),
        (lambda model: model.run(X), "takes a dict"),
        (lambda model: model(X, X), "Expected 1 input.*given 2"),
        (lambda model: model(X, x0=X), "given twice"),
        (lambda model: model(X[0]), r"Expected rank 3 .* found rank 2: \[2, 8\]"),
        (lambda model: model(X[..., :5]), r"Expected size 8 along axis 2 .* found \[1, 2, 5\]"),
        (lambda model: model(X.astype(complex)), "takes float32, but was given complex128"),
        (lambda model: model(None), "takes float32, but was given NoneType"),
        (lambda model: model([[1], [2, 3]]), "a list that is no array"),
    ],
)
def test_wrong_inputs(call, message, layers, device):
    model = layers.load(device)
    with pytest.raises(gpurt.Error, match=message):
        call(model)
    assert_matches(model(X), layers.expected(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "Expected device to be .* found 'gpu'"),
        ({"device": 0}, "Expected device to be .* found 0"),
        ({"precision": "half"}, "Expected precision to be .*'fp16'.* found 'half'"),
        ({"backend": "fast"}, "Expected backend to be 'native' or"),
        ({"shapes": {"x0": (1, 2, 8)}}, "dict of gpurt.Profile"),
        ({"shapes": {"image": gpurt.Profile((1,), (1,), (1,))}}, "no input has that name"),
        ({"shapes": {"x0": gpurt.Profile((1,), (1,), (1,))}}, "Expected rank 3"),
    ],
)
def test_wrong_options(options, message, layers):
    with pytest.raises(gpurt.Error, match=message):
        gpurt.load(layers.path, **{"device": "cpu"} | options)


@pytest.mark.parametrize(
    "shapes", [((2,), (1,), (3,)), ((1,), (1, 1), (1,)), ((-1,), (1,), (1,)), ((1.5,), (2,), (2,))]
)
def test_wrong_profiles(shapes):
    with pytest.raises(gpurt.Error, match="min <= opt <= max"):
        gpurt.Profile(*shapes)


def test_unknown_ops_are_all_listed_at_load(subject):
    def build(g):
        x = g.input("n")
        inner = g.subgraph(lambda: g.Abs(x))
        return g.Relu(g.Neg(g.If(g.input(dtype=bool), then_branch=inner, else_branch=g.subgraph(lambda: x))))

    path = subject(build).path
    model = onnx.load(path)
    branch = next(each.g for each in model.graph.node[0].attribute if each.name == "then_branch")
    for node, name in ((branch.node[0], "Inner"), (model.graph.node[1], "First"), (model.graph.node[2], "Second")):
        node.op_type, node.domain = name, "vendor"
    model.opset_import.add(domain="vendor", version=1)
    onnx.save(model, path)
    with pytest.raises(gpurt.Error, match=r"(?s)vendor::First.*vendor::Inner.*vendor::Second.*Export it without"):
        gpurt.load(path, device="cpu")


def test_a_size_that_the_model_cannot_take_names_the_node(subject, device):
    model = subject(lambda g: g.Neg(g.Reshape(g.input("n"), [-1, 4]))).load(device)
    with pytest.raises(gpurt.Error, match=r"Reshape node 'Reshape_v\d+' \(input shapes \[6\], \[2\]\)"):
        model(np.ones(6))
    assert model(np.ones(8)).shape == (2, 4)


def test_sizes_declared_equal_must_be(subject, device):
    model = subject(lambda g: g.Add(g.input("n"), g.input("n"))).load(device)
    with pytest.raises(gpurt.Error, match="axis 0 of 'x0' and axis 0 of 'x1', but found 2 and 3"):
        model(np.ones(2), np.ones(3))


def test_an_index_out_of_range_raises_each_time_and_only_then(subject, device):
    model = subject(lambda g: g.Neg(g.Gather([1.0, 2.0, 3.0], g.input("n", dtype=np.int64)))).load(device)
    for _ in range(3):
        with pytest.raises(gpurt.Error, match="Gather node"):
            model([0, 3])
        assert model([0, -1]).tolist() == [-1, -3]


def test_an_index_out_of_range_raises_for_device_arrays_too(subject, cuda, cupy):
    model = subject(lambda g: g.Gather([1.0, 2.0], g.input("n", dtype=np.int64))).load(cuda)
    with pytest.raises(gpurt.Error, match="Gather node"):
        model(cupy.asarray(np.int64([-3])))


def test_a_device_array_for_a_model_on_the_cpu(layers, cupy):
    with pytest.raises(gpurt.Error, match="is on a GPU, but the model is on the CPU"):
        layers.load("cpu")(cupy.asarray(X))


def test_bf16_on_a_gpu_without_it(layers, emulator):
    with pytest.raises(gpurt.Error, match=r"bf16 needs compute capability 8\.0"):
        layers.load(f"cuda:{TURING}", precision="bf16")


def _run_without_gpu(program, *arguments):
    hidden = "import os, sys; os.environ['CUDA_VISIBLE_DEVICES'] = ''; import gpurt\n"
    return subprocess.run([sys.executable, "-c", hidden + program, *arguments], capture_output=True, text=True)


def test_without_a_gpu_auto_says_so_once_and_cuda_raises(layers):
    program = "for device in ('auto', 'auto', 'cuda'): print(gpurt.load(sys.argv[1], device=device).device)"
    finished = _run_without_gpu(program, layers.path)
    assert finished.stdout.split() == ["cpu", "cpu"]
    assert finished.stderr.count("gpurt is running on the CPU") == 1
    assert "Error: A GPU was asked for" in finished.stderr.splitlines()[-1]


def test_importing_gpurt_loads_neither_onnx_nor_cuda():
    finished = _run_without_gpu("print([name for name in ('onnx', 'onnx_ir', 'cupy', 'cuda') if name in sys.modules])")
    assert finished.stdout.strip() == "[]"
