"""Spells gpurt's own op for a cache with standard ones, for other runtimes."""

import numpy as np
import onnx_ir as ir

from gpurt.graph.caches import EXTEND_CACHE
from gpurt.graph.edit import redirect, walk
from gpurt.passes.contrib.spelling import Speller

_OUT_OF_RANGE = np.array(2**31 - 1)
_INT64 = int(ir.DataType.INT64)


def spell_caches(graph: ir.Graph) -> None:
    """`sources` counts through a row of zeros, then the new rows, then the past ones."""
    for node in walk(graph):
        if node.op_type == EXTEND_CACHE:
            op = Speller(node)
            past, held, new = map(op.value, range(3))
            count, starts = op.size(new, 2), op("Unsqueeze", op.value(4), [1])
            capacity = op("Max", op("Squeeze", op("Cast", op.value(3), to=_INT64)), held)
            slots = op.count_to(capacity)
            among_new = op("Add", op("Sub", slots, starts), np.array(1))
            sources = op("Where", op("Greater", among_new, count), np.array(0), among_new)
            sources = op("Where", op("Less", slots, starts), op("Add", slots, op("Add", count, np.array(1))), sources)
            is_inside = op("LessOrEqual", op("Add", starts, count), capacity)
            sources = op(
                "Where", op("And", op("GreaterOrEqual", starts, np.array(0)), is_inside), sources, _OUT_OF_RANGE
            )
            rows = op("Concat", op("Pad", new, [0, 0, 1, 0, 0, 0, 0, 0]), past, axis=2)
            rows = op("GatherND", op("Transpose", rows, perm=[0, 2, 1, 3]), op("Unsqueeze", sources, [2]), batch_dims=1)
            redirect(node.outputs[0], op("Transpose", rows, perm=[0, 2, 1, 3]))
