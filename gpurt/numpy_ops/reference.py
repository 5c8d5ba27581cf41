"""Rare standard ops, which ONNX's own reference implementation runs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from gpurt.graph.shapes.inference import opset_of


def _evaluator(node: ir.Node) -> Any:
    from onnx.reference import ReferenceEvaluator  # Late, because few models need it and it is slow to import.

    inputs = ["" if value is None else f"in{index}" for index, value in enumerate(node.inputs)]
    outputs = [f"out{index}" for index in range(len(node.outputs))]
    proto = onnx.helper.make_node(node.op_type, inputs, outputs, domain=node.domain)
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    given, wanted = ([onnx.ValueInfoProto(name=name) for name in names if name] for names in (inputs, outputs))
    opsets = {"": onnx.defs.onnx_opset_version(), node.domain: opset_of(node)}
    return ReferenceEvaluator(onnx.helper.make_graph([proto], "one op", given, wanted), opsets=opsets)


def can_run(node: ir.Node) -> bool:
    has_subgraph = any(each.type == ir.AttributeType.GRAPH for each in node.attributes.values())
    if has_subgraph or not onnx.defs.has(node.op_type, node.domain):
        return False
    try:
        _evaluator(node)
    except (RuntimeError, ValueError, TypeError, AttributeError, KeyError):
        return False
    return True


def bind(node: ir.Node) -> Callable[..., tuple[Any, ...]]:
    evaluator = _evaluator(node)

    def run(*inputs: Any) -> tuple[Any, ...]:
        # Copies, because it makes no promise to leave its inputs alone.
        feeds = {f"in{index}": each.copy() for index, each in enumerate(inputs) if each is not None}
        try:
            with np.errstate(all="ignore"):
                results = evaluator.run(None, feeds)
        except Exception as error:  # It raises errors of every kind for bad data.
            raise ValueError(f"onnx.reference says: {error.__cause__ or error}") from error
        return tuple(
            each.astype(object) if isinstance(each, np.ndarray) and each.dtype.kind == "U" else each for each in results
        )

    return run
