"""Refuses a model with ops that cannot run, naming them all at once."""

from collections import Counter

import onnx_ir as ir

from gpurt import numpy_ops
from gpurt.graph.edit import walk
from gpurt.passes.contrib import is_contrib
from gpurt.support.errors import Error

_ONNX_RUNTIME_HAS_THEM = ' These are ONNX Runtime\'s own, so backend="onnxruntime" would run the model as it is.'


def _is_onnx_runtimes(node: ir.Node) -> bool:
    return node.domain in ("com.microsoft", "com.microsoft.nchwc")


def check_ops(graph: ir.Graph) -> None:
    refused = {node: why for node in walk(graph) if not is_contrib(node) and (why := numpy_ops.unsupported(node))}
    problems = Counter(refused.values())
    if problems:
        lines = "".join(f"\n  {reason} ({count} of its nodes)" for reason, count in sorted(problems.items()))
        raise Error(
            f"Expected only ops that gpurt implements, but the model has others:{lines}\n"
            "Export it without them (with standard ONNX ops, and no runtime's own fusions), or cut it before them."
            + _ONNX_RUNTIME_HAS_THEM
            * all(map(_is_onnx_runtimes, refused))
        )
