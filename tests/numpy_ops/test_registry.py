"""What the registry says of nodes that it cannot run."""

import onnx
import pytest

from gpurt import numpy_ops
from tests.numpy_ops.evaluation import ir_node, normal

X = normal(2)


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "reason"),
    [
        ("Frobnicate", [X], {}, "Frobnicate is not implemented"),
        ("Relu", [X], {"domain": "com.example"}, "com.example::Relu is not in the standard ONNX domain"),
        ("Relu", [X], {"alpha": 1.0}, "Relu does not take the attribute 'alpha'"),
        ("Gelu", [X], {"approximate": "cubic"}, "Gelu takes approximate = 'none' or 'tanh', not 'cubic'"),
        ("Concat", [X], {}, "Concat needs the attribute 'axis'"),
        ("Add", [X, X, X], {}, "Add takes at most 2 inputs, not 3"),
        ("Add", [X, None], {}, "Add needs its first 2 inputs"),
    ],
)
def test_a_refusal_gives_its_reason(name, inputs, attributes, reason):
    node = ir_node(name, inputs, **attributes)
    assert numpy_ops.unsupported(node) == reason
    with pytest.raises(ValueError, match=reason):
        numpy_ops.bind(node)


def test_the_specifications_defaults_are_accepted():
    for name in filter(onnx.defs.has, numpy_ops.op_names()):
        schema = onnx.defs.get_schema(name)
        if not any(attribute.required for attribute in schema.attributes.values()):
            defaults = {
                key: onnx.helper.get_attribute_value(attribute.default_value)
                for key, attribute in schema.attributes.items()
                if attribute.default_value.name
            }
            assert numpy_ops.unsupported(ir_node(name, [X] * schema.min_input, **defaults)) is None
