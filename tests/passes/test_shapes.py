"""Valid models whose sizes are awkward to work out, on both devices."""

import numpy as np
import pytest

from gpurt import onnx_backend
from tests.cases.builder import Builder
from tests.comparison import assert_matches
from tests.passes.running import assert_agrees


def test_reshaping_a_tensor_that_is_always_empty(device):
    g = Builder()
    model = g.model(g.Reshape(g.input(2, 0), [0], allowzero=1))
    assert_agrees(model, g.feeds({}), device=device)


@pytest.mark.parametrize("code", [0, -1])
def test_a_code_for_reshape_that_the_sizes_choose(code, device):
    g = Builder()
    x = g.input("n", 4)
    rows = g.Shape(x, end=1)
    target = g.Concat(g.Where(g.Less(rows, [3]), [code], rows), [2, 2], axis=0)
    assert_agrees(g.model(g.Reshape(x, target)), g.feeds({"n": 2}), g.feeds({"n": 5}), device=device)


def test_dividing_sizes_by_zero_in_a_branch_that_is_not_taken(device):
    g = Builder()
    x = g.input(3, 0)
    rows, columns = g.Shape(x, end=1), g.Shape(x, start=1)
    branches = {"then_branch": g.subgraph(lambda: g.Div(rows, columns)), "else_branch": g.subgraph(lambda: rows)}
    model = g.model(g.If(g.input(dtype=bool, fill=lambda *_: False), **branches))
    assert_agrees(model, g.feeds({}), device=device)


@pytest.mark.parametrize(("dtype", "factor"), [(np.int32, 1103515245), (np.int64, 6364136223846793005)])
def test_arithmetic_on_sizes_wraps_round(dtype, factor, device):
    g = Builder()
    rows = g.Cast(g.Shape(g.input("n")), to=6 if dtype is np.int32 else 7)
    model = g.model(g.Div(g.Mul(rows, np.array([factor], dtype)), np.array([1000], dtype)))
    assert_agrees(model, g.feeds({"n": 1}), g.feeds({"n": 3}), device=device)


def test_a_loop_of_no_turns_gives_the_type_and_rank_of_its_body(device):
    g = Builder()
    x = g.input(2, 3, dtype=np.int32)
    body = g.subgraph(lambda _turn, proceed: [proceed, x], (np.int64, ()), (bool, ()))
    model = g.model(g.Loop(g.input(dtype=np.int64, fill=lambda *_: 0), np.array(True), body=body))
    (loop,) = model.graph.node
    loop.attribute[0].g.output[1].ClearField("type")
    (result,) = onnx_backend.run_model(model, g.feeds({}), device)
    assert (result.dtype, result.shape) == (np.int32, (0, 2, 3))


def test_ops_without_shape_rules_inside_sequence_map(device):
    g = Builder()
    rows = g.SplitToSequence(g.input("n", 3))
    body = g.subgraph(lambda row: g.Hardmax(row), (np.float32, (1, 3)))
    assert_agrees(
        g.model(g.ConcatFromSequence(g.SequenceMap(rows, body=body), axis=0)), g.feeds({"n": 2}), device=device
    )


@pytest.mark.parametrize("as_node", [False, True])
def test_constant_text_equals_the_same_text_from_an_input(as_node, device):
    g = Builder()
    words = ["a", "été"]
    constant = g.Constant(value_strings=words) if as_node else np.array(words, object)
    model = g.model(g.Equal(g.input(2, dtype=object), constant))
    assert_agrees(model, {"x0": np.array(["b", "été"], object)}, device=device)


def test_fused_attention_with_no_heads(device):
    g = Builder()
    x = g.input("n", "heads", 3, 8)
    model = g.model(g.MatMul(g.Softmax(g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2]))), x))
    assert_agrees(model, g.feeds({"n": 2, "heads": 0}), device=device)


def test_padding_an_empty_axis_to_a_multiple(device):
    g = Builder()
    x = g.input("n")
    model = g.model(g.Pad(x, g.Concat([0], g.Mod(g.Neg(g.Shape(x)), [4]), axis=0), mode="edge"))
    assert_agrees(model, g.feeds({"n": 0}), g.feeds({"n": 5}), device=device)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 2), (2, 3)])
def test_a_same_transposed_convolution_whose_kernel_is_shorter_than_its_stride(device, auto_pad, kernel, stride):
    """ONNX gives it the size `input * stride`. ONNX Runtime does not, so the expected values are spelled out."""
    g = Builder()
    weight, bias = g.weight(4, 3, kernel, kernel), g.normal(3)
    y = g.ConvTranspose(g.input("n", 4, "h", 6), weight, bias, auto_pad=auto_pad, strides=[stride] * 2)
    (x,) = g.feeds({"n": 1, "h": 5}).values()
    expected = np.zeros((1, 3, 5 * stride, 6 * stride), np.float32)
    for row, column in np.ndindex(kernel, kernel):
        expected[..., row::stride, column::stride] = np.einsum("nchw,cf->nfhw", x, weight[..., row, column])
    result, shape, width = onnx_backend.run_model(g.model([y, g.Shape(y), g.Shape(y, start=3)]), x, device.upper())
    assert_matches(result, expected + bias[:, None, None])
    assert (*shape, *width) == (*expected.shape, 6 * stride)


def test_a_concatenation_of_more_open_sizes_than_a_sum_spells_out(device):
    g, count = Builder(), 200
    joined = g.Concat(*(g.input(f"n{index}", 4) for index in range(count)), axis=0)
    model = g.model([joined, g.Shape(joined)])
    assert_agrees(model, g.feeds({f"n{index}": index % 3 for index in range(count)}), device=device.upper())
