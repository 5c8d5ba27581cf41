"""A model brought up from an old opset gives what ONNX Runtime gives on the original file."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import gpurt
from gpurt.frontends import read_model
from tests.frontends.onnx_models import parse, save
from tests.frontends.oracle import assert_close, session

SHAPE = (2, 4, 5, 6)


def floats(name, *values):
    return f"{name} = Constant<value = float[{len(values)}] {{{', '.join(map(str, values))}}}>() "


def integers(name, *values):
    return floats(name, *values).replace("float", "int64")


CHANNELS = floats("s", 1, 2, 3, 4) + floats("b", 0, 1, -1, 2)
REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
# For each: the opsets to try, and a body that computes y from x.
CASES = {
    **{
        f"{name} {attributes}": ((7, 11, 12), f"y = {name}{attributes}(x)")
        for name in ("Softmax", "LogSoftmax", "Hardmax")
        for attributes in ("", "<axis = 2>", "<axis = 3>")
    },
    **{
        f"Reduce{name}": ((7, 11), f"a = Abs(x) y = Reduce{name}<axes = [1, 3], keepdims = 0>(a)")
        for name in REDUCTIONS
    },
    "softmax of unknown rank": ((9, 12), "s = Shape(x) t = Abs(s) r = Reshape(x, t) y = Softmax(r)"),
    "reduce all": ((7, 13, 17), "y = ReduceMean(x)"),
    "reduce negative axis": ((11, 13, 17), "y = ReduceMax<axes = [-1]>(x)"),
    "clip": ((7, 10), "y = Clip<min = -0.5, max = 0.25>(x)"),
    "clip below": ((7,), "y = Clip<min = 0.0>(x)"),
    "clip above": ((7,), "y = Clip<max = 0.0>(x)"),
    "pad": ((7, 10), "y = Pad<pads = [0, 0, 1, 2, 0, 1, 0, 1], value = 1.5>(x)"),
    "pad reflect": ((7,), 'y = Pad<pads = [0, 0, 1, 2, 0, 0, 2, 1], mode = "reflect">(x)'),
    "pad double": ((7,), "d = Cast<to = 11>(x) p = Pad<pads = [0,0,0,1,0,0,0,0], value = 2.0>(d) y = Cast<to = 1>(p)"),
    "slice": ((7, 9), "y = Slice<starts = [1, -3], ends = [1000, -1], axes = [1, 3]>(x)"),
    "slice leading axes": ((7,), "y = Slice<starts = [1, 1], ends = [2, 3]>(x)"),
    "squeeze": ((7, 11), "u = Unsqueeze<axes = [0, 3]>(x) y = Squeeze<axes = [0]>(u)"),
    "squeeze all": ((7, 12), "u = Unsqueeze<axes = [2]>(x) y = Squeeze(u)"),
    "split evenly": ((7, 11, 13, 17), "a, b = Split<axis = 1>(x) y = Sub(a, b)"),
    "split by sizes": ((7, 12), "a, b = Split<axis = 1, split = [1, 3]>(x) y = Sub(a, b)"),
    "split by input": ((13,), integers("n", 1, 3) + "a, b = Split<axis = 1>(x, n) y = Sub(a, b)"),
    "top k": ((7, 9), "v, i = TopK<k = 2, axis = 2>(x) f = Cast<to = 1>(i) y = Add(v, f)"),
    "dropout": ((7, 10, 12), "y = Dropout(x)"),
    "dropout with ratio": ((7, 10), "y, mask = Dropout<ratio = 0.3>(x)"),
    "upsample": ((7,), "y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)"),
    "upsample linear": ((7,), 'y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 1.5]>(x)'),
    "upsample by input": ((9,), floats("s", 1, 1, 3, 2.5) + "y = Upsample(x, s)"),
    "resize up": ((10,), floats("s", 1, 1, 1.7, 2) + "y = Resize(x, s)"),
    "resize down": ((10,), floats("s", 1, 1, 0.6, 0.7) + "y = Resize(x, s)"),
    "resize both ways": ((10,), floats("s", 1, 1, 0.6, 1.7) + "y = Resize(x, s)"),
    "resize linear": ((10,), floats("s", 1, 1, 0.6, 1.7) + 'y = Resize<mode = "linear">(x, s)'),
    "resize to sizes": ((11,), floats("e") + integers("n", 2, 4, 7, 3) + 'y = Resize<mode = "linear">(x, e, e, n)'),
    "resize as TensorFlow": (
        (11,),
        floats("e")
        + floats("s", 1, 1, 1.7, 0.5)
        + 'y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn", nearest_mode = "floor">(x, e, s)',
    ),
    "scatter": ((9, 10), "i = ArgMax<axis = 1>(x) u = ReduceMin<axes = [1]>(x) y = Scatter<axis = 1>(x, i, u)"),
    "batch norm": ((7, 9, 14), CHANNELS + "y = BatchNormalization<epsilon = 0.1>(x, s, b, b, s)"),
    "batch norm of each element": (
        (7,),
        "m = ReduceMean<axes = [0], keepdims = 0>(x) v = Exp(m) y = BatchNormalization<spatial = 0>(x, v, m, m, v)",
    ),
    "group norm": ((18,), floats("s", 1, 2) + floats("b", 3, -1) + "y = GroupNormalization<num_groups = 2>(x, s, b)"),
    "pooling": (
        (7, 10, 19),
        "p = MaxPool<kernel_shape = [2, 2]>(x) y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(p)",
    ),
    "grid sample": (
        (16, 19),
        integers("n", 2, 6, 10, 2) + 'g = Reshape(x, n) y = GridSample<mode = "bicubic">(x, g)',
    ),
    "roi align": (
        (10, 16),
        "r = Constant<value = float[1, 4] {0.5, 1, 4, 3}>() "
        + integers("i", 1)
        + "y = RoiAlign<output_height = 2, output_width = 2>(x, r, i)",
    ),
    "inside a branch": (
        (9, 11),
        """m = ReduceMax<keepdims = 0>(x) n = ReduceMin<keepdims = 0>(x) c = Greater(m, n)
        y = If(c) <
            then_branch = yes () => (float[] a) { r = ReduceSum<axes = [3]>(x) a = Softmax(r) },
            else_branch = no () => (float[] b) { b = ReduceMean<axes = [3]>(x) }>""",
    ),
}


def write(folder, body, opset):
    return save(parse(f"old (float[N, 4, H, W] x) => (float[] y) {{ {body} }}", opset), folder / "old.onnx")


@pytest.mark.parametrize(("name", "opset"), [(name, opset) for name, case in CASES.items() for opset in case[0]])
def test_upgrade_keeps_results(tmp_path, name, opset):
    path = write(tmp_path, CASES[name][1], opset)
    inputs = {"x": np.random.default_rng(0).standard_normal(SHAPE, np.float32)}
    (expected,) = session(path).run(None, inputs)
    assert read_model(path).model.opset_imports[""] == 23
    assert_close(gpurt.load(path, device="cpu").run(inputs)["y"], expected)


def test_softmax_over_the_last_axis_stays_one_node(tmp_path):
    model = read_model(write(tmp_path, "r = Relu(x) y = Softmax<axis = 3>(r)", 11))
    assert [node.op_type for node in model.graph] == ["Relu", "Softmax"]


def test_newer_opset_is_left_alone(tmp_path):
    assert read_model(write(tmp_path, "y = Relu(x)", 24)).model.opset_imports[""] == 24


def test_opset_before_7_is_refused(tmp_path):
    with pytest.raises(gpurt.Error, match=r"expected ONNX opset 7 or later, found 6\. Export"):
        read_model(write(tmp_path, "y = Relu(x)", 6))


def test_training_outputs_are_refused(tmp_path):
    path = write(tmp_path, CHANNELS + "z, y, v, m, w = BatchNormalization(x, s, b, b, s)", 9)
    with pytest.raises(gpurt.Error, match=r"training outputs are used\. Export the model in evaluation mode"):
        read_model(path)


def test_unknown_ops_survive_the_upgrade(tmp_path):
    text = "g (float[2] x) => (float[] y) { a = vendor.Odd(x) b = Unheard(a) y = Unsqueeze<axes = [0]>(b) }"
    model = read_model(save(parse(text, 11, ', "vendor": 1'), tmp_path / "model.onnx"))
    assert [node.op_type for node in model.graph if node.op_type != "Constant"] == ["Odd", "Unheard", "Unsqueeze"]
    onnx.checker.check_node(ir.to_proto(model.graph).node[-1])
