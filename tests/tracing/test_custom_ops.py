"""Users' ops: called directly, in traces, and in models that have them."""

import json
import shutil

import numpy as np
import onnx
import pytest
from onnx import helper

import gpurt
from examples import custom_op as example
from gpurt.plan import report
from tests.comparison import assert_matches
from tests.inference.fixtures.samples import sample

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def test_the_example_supplies_a_missing_op(xp, tmp_path):
    model = gpurt.load(example.save_model(tmp_path), device="cpu" if xp is np else "cuda")
    assert not report.fallbacks(model._plan)
    for x in (X, X[:1, :3], X[:0]):
        assert_matches(model(x), (x[:, 2:] ** 2 - x[:, :-2] ** 2))  # The rows rise, so the ends are the extremes.


def test_directly_and_in_a_trace_with_two_outputs(xp):
    source = "out[i] = x[i] * scale + y[i % y_shape[0]]; out1[i] = x[i] > limits[1];"

    @gpurt.custom_op(shape=lambda x, y, **_: [x.shape, (x.shape, bool)], cuda=source)
    def both(x, y, *, scale=2.0, limits=(0, 5)):
        return x * np.float32(scale) + y, x > limits[1]

    x, y = xp.asarray(X), xp.asarray(X[0])
    assert_matches(gpurt.to_numpy(both(x, y)[0]), X * 2 + X[0])
    result = gpurt.compile(lambda x, y: np.where(*both(x[::-1], y, scale=3.0, limits=[1, 8])[::-1], -1))(x, y)
    assert_matches(gpurt.to_numpy(result), np.where(X[::-1] > 8, X[::-1] * 3 + X[0], -1))


def test_attributes_may_be_numpys_numbers():
    rolled = gpurt.custom_op("Rolled")(lambda x, *, by, axes: np.roll(x, by, axes))
    assert_matches(rolled(X, by=np.int64(1), axes=[np.int32(1)]), np.roll(X, 1, 1))


def test_without_cuda_source_numpy_runs_it_visibly(cupy):
    median = gpurt.custom_op("RowMedian", shape=lambda x: x.shape[:-1])(lambda x: np.median(x, -1))
    compiled = gpurt.compile(lambda x: median(-x) * 2)
    assert compiled(cupy.asarray(X)).get().tolist() == [-3, -11, -19]
    assert "it was given no CUDA source" in compiled.trace(cupy.asarray(X)).explain()


def test_it_supplies_a_paddle_op(exports, tmp_path):
    folder = shutil.copytree(exports["pir"] / "small", tmp_path / "model")
    program = json.loads((folder / "inference.json").read_text())
    (op,) = (each for each in program["program"]["regions"][0]["blocks"][0]["ops"] if each["#"] == "1.relu")
    op["#"] = "3.rectify"
    (folder / "inference.json").write_text(json.dumps(program))
    with pytest.raises(gpurt.Error, match=r"3\.rectify"):
        gpurt.load(folder, device="cpu")
    gpurt.custom_op("rectify")(lambda x: np.maximum(x, 0))
    assert_matches(gpurt.load(folder, device="cpu")(sample((1, 1, 7, 7))), np.load(folder / "expected.npz")["7"])


def test_text_from_a_model_never_becomes_code(cuda, tmp_path):
    gpurt.custom_op("vendor::Copy", cuda="out[i] = x[i];")(lambda x, *, label="": x)
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n"]) for name in ("x", "y"))
    node = helper.make_node("Copy", ["x"], ["y"], "*/ }\n#error", domain="vendor", label='";\n#error')
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("vendor", 1)]
    onnx.save(helper.make_model(helper.make_graph([node], "g", [x], [y]), opset_imports=opsets), tmp_path / "m.onnx")
    assert gpurt.load(tmp_path / "m.onnx", device=cuda)(X[0]).tolist() == X[0].tolist()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: gpurt.custom_op("Short")(lambda x: x[1:])(X), "its shape rule says"),
        (
            lambda: gpurt.custom_op("Branch", shape=lambda x: (1 if x.shape[0] else 2,))(lambda x: x)(X),
            "must not branch",
        ),
        (lambda: gpurt.custom_op("Writes")(lambda x: np.negative(x, out=x))(X), "read-only"),
        (lambda: gpurt.custom_op("Any")(lambda *xs: xs), r"no \*args"),
        (lambda: gpurt.custom_op(lambda x: x), r"Write @gpurt.custom_op\(\)"),
        (lambda: gpurt.custom_op("Plain")(lambda x: x)(X, scale=2), r"takes \(x\)"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(gpurt.Error, match=message):
        mistake()


def test_source_that_does_not_compile_gives_the_compilers_words(cupy):
    with pytest.raises(gpurt.Error, match=r"(?s)your kernel.*missing"):
        gpurt.custom_op("Broken", cuda="out[i] = missing;")(lambda x: x)(cupy.asarray(X))
