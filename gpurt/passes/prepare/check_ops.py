"""Refuses a model with ops that cannot run, naming them all at once."""

from collections import Counter

import onnx_ir as ir

from gpurt import numpy_ops
from gpurt.graph.edit import walk
from gpurt.passes.contrib import is_contrib
from gpurt.support.errors import Error


def check_ops(graph: ir.Graph) -> None:
    nodes = (node for node in walk(graph) if not is_contrib(node))
    problems = Counter(reason for node in nodes if (reason := numpy_ops.unsupported(node)))
    if problems:
        lines = "".join(f"\n  {reason} ({count} of its nodes)" for reason, count in sorted(problems.items()))
        raise Error(
            f"Expected only ops that gpurt implements, but the model has others:{lines}\n"
            "Export it without them (with standard ONNX ops, and no runtime's own fusions), or cut it before them."
        )
