"""Spells the ops that ONNX Runtime's optimiser and quantiser leave in a model with standard ones."""

import onnx_ir as ir

from gpurt.graph.edit import redirect, remove
from gpurt.graph.facts import UnknownError
from gpurt.passes.contrib import activations, attention, decoding, matmul, norms, packed, quantized, recurrent  # noqa: F401
from gpurt.passes.contrib.spelling import SPELLINGS, Speller
from gpurt.support.errors import Error


def is_contrib(node: ir.Node) -> bool:
    return (node.domain, node.op_type) in SPELLINGS


def spell_out(node: ir.Node) -> None:
    """Needs the facts of the node's inputs, and gives the new nodes theirs."""
    try:
        found = SPELLINGS[node.domain, node.op_type](Speller(node))
        results = found if isinstance(found, list) else [found]
        for index, value in enumerate(node.outputs):
            if index < len(results) and (result := results[index]) is not None:
                redirect(value, result)
            elif value.uses():
                raise ValueError(f"its output {index} is not implemented")
    except (UnknownError, ValueError, IndexError, TypeError, ZeroDivisionError) as error:
        problem = str(error) or "it needs constant weights, and inputs of known rank"
        raise Error(
            f"Cannot run ONNX Runtime's own {node.op_type} node {node.name!r}: {problem}. "
            'Use the model as it was before ONNX Runtime optimised it, or backend="onnxruntime".'
        ) from error
    remove(node)
