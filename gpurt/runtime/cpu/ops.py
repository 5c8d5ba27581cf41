"""A node as a stretch runs it, and the table of ops that have a quicker form there than their NumPy function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from gpurt.runtime.cpu.slabs import Slabs

if TYPE_CHECKING:
    from gpurt.runtime.cpu.recorder import Recorder

# It takes the recorder and the node's inputs, and says whether it computed the outputs. If not, it recorded nothing.
Kernel: TypeAlias = Callable[..., bool]
KERNELS: dict[str, Kernel] = {}


def kernel(*op_types: str) -> Callable[[Kernel], Kernel]:
    def register(function: Kernel) -> Kernel:
        KERNELS.update(dict.fromkeys(op_types, function))
        return function

    return register


@dataclass(eq=False, slots=True)
class Op:
    op_type: str
    attributes: dict[str, Any]
    function: Callable[..., Sequence[Any]]  # The NumPy op.
    record: Callable[[Recorder, list[Any]], None]
    reads: list[int]
    writes: list[int]
    is_constant: list[bool]  # For each input. One that is left out counts as constant.
    is_settled: list[bool]  # For each input: whether it is the same in every call of one size.
    slabs: Slabs  # Its stretch's.
    is_beside_quantizers: bool = False  # Then a last bit can move a value by a whole step.
    is_read_as_float: bool = False  # Its result goes only to casts to float32.
    dying: list[int] = field(default_factory=list)  # The slots that no later op reads.
    prepared: dict[object, Any] = field(default_factory=dict)  # What its kernel made of its weights, for all sizes.
