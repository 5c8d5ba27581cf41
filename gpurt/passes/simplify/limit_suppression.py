"""Stops NonMaxSuppression at the number of boxes that a later Slice keeps.

PyTorch exports `nms(...)[:300]` with no limit on the op, whose time grows with the square of the boxes that survive.
The first rows are the same when each class stops at that many.
"""

import numpy as np
import onnx_ir as ir

from gpurt.graph.edit import is_port, new_constant, scalar, subgraphs, walk
from gpurt.graph.facts import INT64, Operation, UnknownError


def limit_suppression(graph: ir.Graph) -> None:
    nodes = list(walk(graph))
    owners = {body: node for node in nodes if node.op_type == "If" for body in subgraphs(node).values()}
    for node in nodes:
        if node.op_type == "NonMaxSuppression" and Operation(node).has(2):
            limit, needed = scalar(node.inputs[2]), _rows_read(node.outputs[0], owners)
            if limit is not None and needed < limit:
                node.replace_input_with(2, new_constant(np.array([needed], INT64)))


def _rows_read(value: ir.Value, owners: dict[ir.Graph, ir.Node]) -> float:
    """How many leading rows matter. It follows the ops that keep the rows as they are."""
    most: float = 0
    waiting = [value]
    while waiting:
        for user, index in waiting.pop().uses():
            operation = Operation(user)
            try:
                if is_port(user) and user.graph in owners:
                    waiting.append(owners[user.graph].outputs[list(user.graph.outputs).index(user.outputs[0])])
                elif index == 0 and user.op_type == "Slice" and (end := _end_of_rows(operation)) is not None:
                    most = max(most, end)
                elif index == 0 and _keeps_rows(operation):
                    waiting.append(user.outputs[0])
                else:
                    return np.inf
            except UnknownError:
                return np.inf
    return most


def _sliced_axes(operation: Operation) -> list[int]:
    return operation.axes(3) if operation.has(3) else list(range(operation.fixed(1).size))


def _end_of_rows(operation: Operation) -> int | None:
    if 0 not in (axes := _sliced_axes(operation)):
        return None
    start, end, step = (int(operation.fixed(each)[axes.index(0)]) if operation.has(each) else 1 for each in (1, 2, 4))
    return end if min(start, end, step) >= 0 else None


def _keeps_rows(operation: Operation) -> bool:
    match operation.op_type:
        case "Gather":
            return operation.axis(0) != 0
        case "Slice":
            return 0 not in _sliced_axes(operation)
        case "Squeeze":
            return operation.has(1) and 0 not in operation.axes(1)
        case "Reshape":
            return operation.fixed(1).tolist() == [-1] and all(size == 1 for size in operation.shape()[1:])
    return operation.op_type == "Cast"
