"""Small files that would take the machine, and nodes that do not have their op's form."""

import gc
import json
import shutil
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import gpurt
from gpurt import onnx_backend
from gpurt.frontends import read_model
from gpurt.frontends.paddle import read_paddle
from gpurt.frontends.paddle.formats.messages import ProgramDesc
from gpurt.graph import faults, limits
from gpurt.graph.facts import constant
from tests.cases.builder import Builder
from tests.frontends.onnx_models import WEIGHT, linear, parse, save, save_external
from tests.passes.running import optimized

X = np.float32([1, -2])


def refused(model, message):
    with pytest.raises(gpurt.Error, match=message) as caught:
        onnx_backend.prepare(model).run(X)
    assert not isinstance(caught.value, faults.UnforeseenError)


def test_too_many_nodes_are_refused_unparsed(monkeypatch):
    model = linear()
    many = onnx.GraphProto.FromString(b"\x0a\x00" * limits.MOST_NODES)
    model.graph.MergeFrom(many)
    monkeypatch.setattr(onnx, "ModelProto", None)
    refused(model, "expected at most 200,000 nodes")


def test_too_many_paddle_ops():
    program = ProgramDesc()
    program.blocks.add(index=0, parent=-1).MergeFromString(b"\x22\x00" * (limits.MOST_NODES + 1))
    ops = {"base_code": {}, "program": [{"O": []}] * (limits.MOST_NODES + 1)}
    for content in (program.SerializeToString(), json.dumps(ops).encode()):
        with pytest.raises(gpurt.Error, match="expected at most 200,000 nodes"):
            read_paddle(content)


def calling(levels, calls):
    header = '<domain: "my", opset_import: ["": 17, "my": 1]>'
    text = f"g (float[2] x) => (float[2] y) {{ y = my.F{levels}(x) }} {header} F0 (v0) => (v1) {{ v1 = Neg(v0) }}"
    for level in range(levels):
        body = " ".join(f"v{call + 1} = my.F{level}(v{call})" for call in range(calls))
        text += f"{header} F{level + 1} (v0) => (v{calls}) {{ {body} }}"
    return parse(text, other_opsets=', "my": 1')


def test_functions_are_counted_before_they_are_expanded():
    np.testing.assert_array_equal(onnx_backend.run_model(calling(3, 3), X)[0], -X)
    refused(calling(40, 2), "at most 200,000 nodes, with its functions expanded")
    refused(calling(100, 1), "at most 64 levels of calls")


def nested(op_type, depth):
    g = Builder()
    x = g.input(2)

    def level(left):
        if not left:
            return g.Neg(x)
        if op_type == "If":
            branches = {"then_branch": g.subgraph(lambda: level(left - 1)), "else_branch": g.subgraph(lambda: x)}
            return g.If(g.Greater(g.ReduceMax(x), 0.0), **branches)
        body = g.subgraph(lambda _, go, __: [go, level(left - 1)], (np.int64, ()), (bool, ()), (np.float32, (2,)))
        return g.Loop(1, None, x, body=body)

    return g.model(level(depth))


@pytest.mark.parametrize(("op_type", "limit"), [("If", limits.MOST_NESTING), ("Loop", limits.MOST_LOOP_NESTING)])
def test_nesting(op_type, limit):
    np.testing.assert_array_equal(onnx_backend.run_model(nested(op_type, limit), X)[0], -X)
    refused(nested(op_type, limit + 1), f"at most {limit} levels of nested")


def test_nesting_in_paddle():
    program = ProgramDesc()
    for index in range(2000):
        attributes = [{"name": "sub_block", "type": 8, "block": index + 1}]
        program.blocks.add(index=index, parent=index - 1).ops.add(type="while", attributes=attributes)
    with pytest.raises(gpurt.Error, match="at most 24 levels of nested"):
        read_paddle(program.SerializeToString())


def test_rank():
    g = Builder()
    refused(g.model(g.Neg(g.input(*[1] * 33))), "input 'x0': expected at most 32 axes")
    g = Builder()
    refused(g.model(g.Add(g.input(2), np.ones([1] * 33, np.float32))), "expected at most 32 axes")
    doubling = " ".join(f"v{index + 1} = Gather(v{index}, v{index})" for index in range(40))
    refused(parse(f"g (int64[2, 2] v0) => (int64[] v40) {{ {doubling} }}"), "expected at most 32 axes")
    branches = f"then_branch = a () => (int64[] v40) {{ {doubling} }}, "
    branches += "else_branch = b () => (int64[] w) { w = Neg(v0) }"
    refused(parse(f"g (int64[2, 2] v0, bool c) => (int64[] y) {{ y = If<{branches}>(c) }}"), "at most 32 axes")


def test_squaring_a_size_again_and_again():
    squarings = " ".join(f"v{index + 1} = Mul(v{index}, v{index})" for index in range(40))
    model = parse(f"g (float[N] x) => (int64[1] v40) {{ v0 = Shape(x) {squarings} }}")
    assert onnx_backend.run_model(model, np.zeros(3, np.float32))[0].view(np.uint64) == [pow(3, 2**40, 2**64)]


def test_the_garbage_collector_is_left_as_it_was():
    before = gc.get_threshold()
    onnx_backend.prepare(calling(1, 1))
    refused(calling(40, 2), "at most")
    assert gc.get_threshold() == before and before[2] < 1000


def test_an_endless_loop_ends(monkeypatch):
    monkeypatch.setattr(limits, "MOST_TURNS", 50)
    g = Builder()
    body = g.subgraph(lambda _, go, x: [go, g.Neg(x)], (np.int64, ()), (bool, ()), (np.float32, (2,)))
    refused(g.model(g.Loop(None, np.array(True), g.input(2), body=body)), "has not ended after 50 turns")


@pytest.mark.parametrize("kind", [onnx.TensorProto.FLOAT, onnx.TensorProto.STRING])
@pytest.mark.parametrize("dims", [(3, 4), (2**20, 2**20)])
def test_a_tensor_with_no_data_is_not_zeros(dims, kind):
    model = linear()
    model.graph.initializer[0].CopyFrom(onnx.TensorProto(name="weight", data_type=kind, dims=dims))
    refused(model, r"expected [\d,]+ elements for tensor 'weight'")


def test_external_tensors_cannot_multiply_their_file(tmp_path):
    path = save_external(linear(), tmp_path / "model.onnx")
    model = onnx.load(path, load_external_data=False)

    def add_weights(offsets):
        for offset in offsets:
            weight = model.graph.initializer.add()
            weight.CopyFrom(model.graph.initializer[0])
            weight.name = f"w{len(model.graph.initializer)}"
            next(entry for entry in weight.external_data if entry.key == "offset").value = str(offset)
        path.write_bytes(model.SerializeToString())

    add_weights([0] * 9)
    np.testing.assert_array_equal(read_model(path).graph.initializers["w9"].const_value.numpy(), WEIGHT)
    add_weights(range(9))
    with pytest.raises(gpurt.Error, match="many that overlap"):
        read_model(path)


def test_links_of_the_hubs_cache_are_followed_and_no_others(tmp_path):
    path = save_external(linear(), tmp_path / "models--a--b/snapshots/0/onnx/model.onnx")
    places = {path: "models--a--b/blobs/1", path.with_name("weights.bin"): "blobs/2f/2f"}
    for file, place in places.items():
        (tmp_path / place).parent.mkdir(parents=True)
        file.symlink_to(file.rename(tmp_path / place))
    np.testing.assert_array_equal(read_model(path).graph.initializers["weight"].const_value.numpy(), WEIGHT)
    (tmp_path / "blobs").symlink_to((tmp_path / "blobs").rename(tmp_path / "private"))
    with pytest.raises(gpurt.Error, match="leads out of it"):
        read_model(path)


def test_a_parameter_cannot_be_a_link_out_of_the_folder(paddle_cases, tmp_path):
    file = shutil.copytree(paddle_cases / "2.6.2/OneFileEach", tmp_path / "model") / "conv2d_0.w_0"
    file.symlink_to(file.rename(tmp_path / "private"))
    with pytest.raises(gpurt.Error, match="expected parameters inside"):
        read_model(tmp_path / "model")


def test_folding_has_a_budget_for_the_whole_model(monkeypatch):
    monkeypatch.setattr(sys.modules["gpurt.passes.simplify.fold_constants"], "_SPARE_BYTES", 1 << 20)
    g = Builder()
    model = g.model(g.Sum(g.input(1), *(g.Expand(float(index), [1 << 16]) for index in range(40))))
    arrays = [constant(value) for node in optimized(model) for value in node.inputs]
    assert 1 << 19 < sum(array.nbytes for array in arrays if array is not None) < 1 << 21
    np.testing.assert_array_equal(onnx_backend.run_model(model, X[:1])[0], np.full(1 << 16, 781))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Softmax<axis = 0.5>(x)", "needs INT for the attribute 'axis', not FLOAT"),
        ("y = Add(, x)", "lacks its input 0"),
        ("y = Concat<axis = 0>(x, , x)", "lacks its input 1"),
        ("y, z = Relu(x)", "gives at most 1 outputs"),
        ("y = LeakyRelu<alpha: float = @outer>(x)", "has no value for the attribute 'alpha'"),
        ("y = Loop<body = b (float[2] p) => (float[2] q) { q = Neg(p) }>(, , x)", "needs a body with 3 inputs"),
    ],
)
def test_malformed_nodes(body, message):
    refused(parse(f"g (float[2] x) => (float[2] y) {{ {body} }}"), message)


def test_an_unforeseen_fault_names_its_node_and_keeps_its_cause(monkeypatch, tmp_path):
    def fail(*_inputs):
        raise KeyError("planted")

    monkeypatch.setattr("gpurt.numpy_ops.bind", lambda *_: fail)
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.node[0].CopyFrom(helper.make_node("Neg", ["x"], ["y"], "minus"))
    with pytest.raises(gpurt.Error, match="Cannot run Neg node 'minus'") as caught:
        gpurt.load(save(model, tmp_path / "model.onnx"), device="cpu")(X)
    assert isinstance(caught.value.__cause__, KeyError)
