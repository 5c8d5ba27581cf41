"""What an exported package accepts and refuses."""

import mmap
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

NAMES = ['x"\'\'\'"""\nraise SystemExit #\\', "输入\r{0}", "../self"]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_names_stay_data(device, exported, tmp_path):
    a, b, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [NAMES[0]]) for name in NAMES)
    graph = helper.make_graph([helper.make_node("Sub", NAMES[:2], NAMES[2:], NAMES[0])], NAMES[0], [a, b], [y])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)]), tmp_path / "names.onnx")
    package = exported(tmp_path / "names.onnx", device)
    predictor = package.Predictor()
    assert predictor.get_input_names() + predictor.get_output_names() == NAMES
    if device == "cpu":
        assert package.run(**{NAMES[1]: [1, 2], NAMES[0]: [5, 5]}).tolist() == [4, 3]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((), "No value was given for 'x0'"),
        ((np.ones(4),), "Expected rank 2"),
        ((np.ones((2, 5)),), "Expected size 4 along axis 1"),
        ((np.array([["a"] * 4]),), "takes float32"),
    ],
)
def test_inputs_are_checked(inputs, message, exported, dense):
    package = exported(dense)
    with pytest.raises(package.Error, match=message):
        package.run(*inputs)


def test_an_op_that_fails_is_named(exported, saved):
    package = exported(saved(lambda g: g.Add(g.input("n"), g.input("m"))))
    with pytest.raises(package.Error, match=r"Add \(input shapes \[2\], \[3\]\) failed"):
        package.run(np.ones(2), np.ones(3))


def test_a_predictor_says_what_is_missing(exported, dense):
    package = exported(dense)
    predictor = package.Predictor()
    for call, message in [
        (predictor.run, "resize"),
        (predictor.get_output(0).data, r"run\(\) first"),
        (lambda: predictor.get_input(1), "no input 1"),
        (lambda: predictor.get_input(0).resize((1, 5)), "Expected size 4"),
        (lambda: predictor.get_input("x0").resize((-1, 4)), "Cannot resize"),
    ]:
        with pytest.raises(package.Error, match=message):
            call()


def test_outputs_belong_to_the_caller(exported, saved):
    predictor = exported(saved(lambda g: g.Reshape(g.input(2, 2), [4]))).Predictor()
    predictor.get_input(0).mutable_data()[...] = 1
    predictor.run()
    first = predictor.get_output(0).data()
    predictor.get_input(0).mutable_data()[...] = 2
    predictor.run()
    assert (first.tolist(), predictor.get_output(0).data().tolist()) == ([1] * 4, [2] * 4)


def test_weights_are_mapped(exported, dense):
    ((weight,),) = exported(dense).model.load()
    assert isinstance(weight.base, mmap.mmap) and not weight.flags.writeable


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "does not start as a weights file"),
        (lambda content: content[:-1], "expected 128 bytes, but found 127"),
        (lambda content: content[:70] + bytes([content[70] ^ 1]) + content[71:], "checksum"),
        (lambda content: content[:8] + b"\2" + content[9:], "format version 2"),
        (None, "Cannot read"),
    ],
)
def test_damaged_weights_are_refused(damage, message, exported, dense):
    package = exported(dense)
    path = Path(package.__file__).with_name("weights.bin")
    if damage is None:
        path.unlink()
    else:
        path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(package.Error, match=message):
        package.Predictor().init()
