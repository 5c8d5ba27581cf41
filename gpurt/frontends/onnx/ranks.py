"""The ranks that follow from a graph's structure. Its declared inner shapes are often stale, and do not count."""

import onnx
import onnx_ir as ir

from gpurt.graph.facts import SMALL


def infer_ranks(model: ir.Model) -> dict[str | None, int]:
    """By name, for the main graph. Inference runs on a copy that has neither weights nor subgraphs."""
    skeleton = onnx.GraphProto(name="skeleton")
    skeleton.input.extend(ir.serde.serialize_value(value) for value in model.graph.inputs)

    def declare(name: str | None, tensor: ir.TensorProtocol) -> None:
        if tensor.size <= SMALL:  # Shape inference reads the contents of shapes and axes, and of nothing larger.
            skeleton.initializer.append(ir.serde.serialize_tensor(tensor))
            skeleton.initializer[-1].name = name or ""
        else:
            skeleton.input.append(onnx.helper.make_tensor_value_info(name or "", tensor.dtype, tensor.shape.numpy()))

    for name, value in model.graph.initializers.items():
        if value.const_value is not None:
            declare(name, value.const_value)
    for node in model.graph:
        if node.domain == "" and node.op_type == "Constant" and "value" in node.attributes:
            declare(node.outputs[0].name, node.attributes["value"].as_tensor())
        elif node.domain == "" and all(item.type != ir.AttributeType.GRAPH for item in node.attributes.values()):
            skeleton.node.append(ir.serde.serialize_node(node))
    proto = onnx.helper.make_model(skeleton, opset_imports=[onnx.helper.make_opsetid("", model.opset_imports[""])])
    try:
        inferred = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
    except onnx.shape_inference.InferenceError:
        inferred = skeleton
    types = {value.name: value.type.tensor_type for value in (*inferred.input, *inferred.value_info)}
    return {name: len(kind.shape.dim) for name, kind in types.items() if kind.HasField("shape")}
