"""Ops of Paddle 1 that later versions cannot run, and so cannot record. NumPy gives the expected values."""

import numpy as np
import pytest

import gpurt
from gpurt.frontends.paddle.messages import ProgramDesc

X = np.arange(24, dtype=np.float32).reshape(2, 1, 3, 4)
PADS = [1, 0, 2, 1]
FIELDS = {int: (0, "int"), float: (1, "float"), bytes: (2, "string"), list: (3, "ints")}


def program(op_type, attributes):
    message = ProgramDesc()
    block = message.blocks.add(index=0, parent=-1)
    block.variables.add(name="x", type={"kind": 7, "dense": {"tensor": {"data_type": 5, "dims": X.shape}}})
    steps = [("feed", "feed", "x", {"col": 0}), (op_type, "x", "y", attributes), ("fetch", "y", "fetch", {"col": 0})]
    for kind, source, target, settings in steps:
        op = block.ops.add(type=kind)
        op.inputs.add(name="X", variables=[source])
        op.outputs.add(name="Out", variables=[target])
        for name, value in settings.items():
            code, field = FIELDS[type(value)]
            op.attributes.add(name=name, type=code, **{field: value})
    return message.SerializeToString()


@pytest.mark.parametrize(
    ("op_type", "attributes", "expected"),
    [
        ("flatten", {"axis": 3}, X.reshape(6, 4)),
        ("squeeze", {"axes": [1]}, X[:, 0]),
        ("unsqueeze", {"axes": [2]}, X[:, :, None]),
        ("pad2d", {"paddings": PADS, "pad_value": 3.0}, np.pad(X, [(0, 0), (0, 0), (1, 0), (2, 1)], constant_values=3)),
        ("pad2d", {"paddings": PADS, "mode": b"reflect"}, np.pad(X, [(0, 0), (0, 0), (1, 0), (2, 1)], "reflect")),
        ("pad2d", {"paddings": PADS, "data_format": b"NHWC"}, np.pad(X, [(0, 0), (1, 0), (2, 1), (0, 0)])),
    ],
)
def test_op(tmp_path, op_type, attributes, expected):
    (tmp_path / "__model__").write_bytes(program(op_type, attributes))
    np.testing.assert_array_equal(gpurt.load(tmp_path, device="cpu")(X), expected, strict=True)
