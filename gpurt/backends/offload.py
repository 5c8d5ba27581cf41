"""Nodes that another library's engine runs, in the middle of a segment of our own kernels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from gpurt.graph.dims import divides
from gpurt.graph.edit import is_port, readers
from gpurt.graph.facts import facts
from gpurt.kernels_cuda.elementwise.elementwise import copy
from gpurt.kernels_cuda.launch.site import Scope, new_tensor
from gpurt.numpy_ops import ELEMENTWISE
from gpurt.plan.arena import ALIGNMENT
from gpurt.plan.steps import Engine, EngineCall
from gpurt.plan.tensors import Tensor


@dataclass(frozen=True, eq=False)
class Offload:
    engine: Engine
    nodes: Sequence[ir.Node]
    inputs: Sequence[ir.Value]  # Those in device memory.
    size_inputs: Sequence[ir.Value]  # Those read on the host. Their elements follow from sizes.
    outputs: Sequence[ir.Value]
    label: str


def engine_call(offload: Offload, scope: Scope) -> EngineCall:
    """Gives the outputs their place in the scope. An input is copied only if it lies as no engine can read it."""
    tensors = [_readable(scope.tensor(value), scope) for value in offload.inputs]
    for value in offload.outputs:
        scope.tensors[value] = new_tensor(facts(value))
        tensors.append(scope.tensors[value])
    tensors.append(Tensor.new(np.dtype(np.uint8), (offload.engine.scratch_bytes,)))
    sizes = [list(np.asarray(facts(value).content).ravel()) for value in offload.size_inputs]
    return EngineCall(offload.engine, tensors, sizes, len(scope.segment.launches), offload.label)


def _readable(tensor: Tensor, scope: Scope) -> Tensor:
    dense = scope.in_layout(tensor, channels_last=False)
    if divides(ALIGNMENT, dense.offset * dense.dtype.itemsize):
        return dense
    aligned = Tensor.new(dense.dtype, dense.shape)
    scope.segment.launches.append(replace(copy(dense, aligned), label="copy"))
    return aligned


@contextmanager
def dense_before_engines(order: Sequence[ir.Node], offloads: Sequence[Offload]) -> Iterator[None]:
    """Has kernels write in C order what leads only to engines. The layout pass's choices come back afterwards."""
    taken = {node for offload in offloads for node in offload.nodes}
    leaving: set[ir.Value] = set()

    def reads_in_c_order(user: ir.Node) -> bool:
        return user in taken or is_port(user) or (user.op_type in ELEMENTWISE and user.outputs[0] in leaving)

    for node in reversed(order):
        leaving.update(value for value in node.outputs if all(map(reads_in_c_order, readers(value))))
    changed = [known for known in map(facts, leaving) if known.channels_last]
    for known in changed:
        known.channels_last = False
    try:
        yield
    finally:
        for known in changed:
            known.channels_last = True
