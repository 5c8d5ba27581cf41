"""A formula is a chain of fused elementwise ops, as C++ statements on one element. An epilogue is made from one."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpurt.graph.dims import Dim
from gpurt.graph.facts import FLOATS
from gpurt.kernels_cuda.launch.launcher import C_TYPES
from gpurt.plan.tensors import Tensor

ACCUMULATOR = "accumulator"  # In an epilogue, the number that the kernel computed.
COLUMN = "position"  # The element's index along the innermost axis.


def compute_type(dtype: np.dtype) -> str:
    """The type that holds an element in a register. 16-bit floats are rounded only when stored or cast."""
    return "float" if dtype in FLOATS else C_TYPES[dtype]


@dataclass(frozen=True)
class Formula:
    """Statements over `x0`, `x1`, ...: the elements of tensors that broadcast to the output, or sizes."""

    operands: tuple[Tensor | Dim, ...] = ()
    statements: tuple[str, ...] = ()
    result: str = ACCUMULATOR
    accumulator_type: str = "float"

    def with_bias(self, bias: Tensor) -> Formula:
        addition = f"{ACCUMULATOR} += x{len(self.operands)};"
        return replace(self, operands=(*self.operands, bias), statements=(addition, *self.statements))
