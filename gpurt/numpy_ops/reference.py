"""Rare standard ops, which ONNX's own reference implementation runs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from gpurt.graph.edit import subgraphs
from gpurt.graph.shapes.inference import node_proto, opset_of


def _evaluator(node: ir.Node) -> Any:
    from onnx.reference import ReferenceEvaluator  # Late, because few models need it and it is slow to import.

    proto = node_proto(node)
    given, wanted = (
        [onnx.ValueInfoProto(name=name) for name in names if name] for names in (proto.input, proto.output)
    )
    opsets = {"": onnx.defs.onnx_opset_version(), node.domain: opset_of(node)}
    return ReferenceEvaluator(onnx.helper.make_graph([proto], "one op", given, wanted), opsets=opsets)


def can_run(node: ir.Node) -> bool:
    if subgraphs(node) or not onnx.defs.has(node.op_type, node.domain):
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
