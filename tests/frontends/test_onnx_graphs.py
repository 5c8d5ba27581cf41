"""Local functions, and the liberties that exporters take with a graph."""

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.frontends import read_model
from tests.frontends.onnx_models import assert_is_linear, linear, parse, save
from tests.frontends.oracle import assert_close, session

FUNCTIONS = """
main (float[N, 3] x) => (float[N, 1] y) {
    a = local.Block<slope = 0.5>(x)
    b = local.Block<slope = 0.1>(x)
    y = Sub(a, b)
}
<domain: "local", opset_import: ["": 13, "local": 1]>
Block <slope> (x) => (y) { a = local.Leak<alpha: float = @slope>(x) y = ReduceMean<axes = [1]>(a) }
<domain: "local", opset_import: ["": 13]>
Leak <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
"""


def test_nested_functions_are_inlined_and_upgraded(tmp_path):
    path = save(parse(FUNCTIONS, 13, ', "local": 1'), tmp_path / "model.onnx")
    inputs = {"x": np.float32([[-1, 2, -3], [-4, 5, 6]])}
    model = read_model(path)
    assert not model.model.functions
    assert {node.domain for node in model.graph} == {""}
    assert_close(session(model).run(None, inputs)[0], session(path).run(None, inputs)[0])


def test_function_that_calls_itself_is_refused(tmp_path):
    text = FUNCTIONS.replace("LeakyRelu<alpha", "local.Block<slope")
    with pytest.raises(gpurt.Error, match="expected a valid ONNX graph"):
        read_model(save(parse(text, 13, ', "local": 1'), tmp_path / "model.onnx"))


def test_weights_listed_as_inputs_are_not_inputs(tmp_path):
    model = linear()
    model.graph.input.append(onnx.helper.make_tensor_value_info("bias", onnx.TensorProto.FLOAT, [4]))
    assert [value.name for value in read_model(save(model, tmp_path / "model.onnx")).graph.inputs] == ["x"]


def test_nodes_out_of_order_are_sorted(tmp_path):
    model = linear()
    model.graph.node.reverse()
    assert [node.op_type for node in read_model(save(model, tmp_path / "model.onnx")).graph] == ["MatMul", "Add"]


def test_default_domain_may_be_spelt_out(tmp_path):
    model = linear()
    for item in (model.opset_import[0], *model.graph.node):
        item.domain = "ai.onnx"
    assert_is_linear(save(model, tmp_path / "model.onnx"))


@pytest.mark.parametrize("spelling", [{"dim_value": -1}, {"dim_param": "?"}, {"dim_param": "None"}])
def test_placeholders_for_any_size_are_open(tmp_path, spelling):
    model = linear()
    model.graph.input[0].type.tensor_type.shape.dim[0].CopyFrom(onnx.TensorShapeProto.Dimension(**spelling))
    assert read_model(save(model, tmp_path / "model.onnx")).graph.inputs[0].shape[0].value is None


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, ghost)", "found none for 'ghost'"),
        ("z = Relu(x)", "found none for 'y'"),
        ("a = Add(x, y) y = Relu(a)", "cycle"),
        ("y = Relu(x) y = Abs(x)", "damaged"),
        ("y = Slice(x)", "valid ONNX graph"),
        ("y = Pad(x)", "it has no `pads`"),
        ("y = Upsample(x)", "it has no `scales`"),
    ],
)
def test_malformed_graph_is_refused(tmp_path, body, message):
    path = save(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}", 8), tmp_path / "model.onnx")
    with pytest.raises(gpurt.Error, match=message):
        read_model(path)


def test_weight_with_too_few_bytes_is_named(tmp_path):
    model = linear()
    model.graph.initializer[0].raw_data = bytes(20)
    with pytest.raises(gpurt.Error, match=r"expected 12 elements for tensor 'weight'"):
        read_model(save(model, tmp_path / "model.onnx"))
