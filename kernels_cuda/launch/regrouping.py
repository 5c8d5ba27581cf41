"""Reshapes that no strides can express. Their copy is put off, as a later reshape often undoes the need for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gpurt.graph.dims import Dim, Shape
from gpurt.plan.tensors import Tensor


@dataclass(frozen=True)
class Regrouped:
    """The elements of `source`, in C order, under another shape."""

    source: Tensor
    shape: Shape

    def transposed(self, order: Sequence[int]) -> Tensor | Regrouped | None:
        """None if an axis cuts across one of the source's."""
        merged = self.source.merged_axes()
        groups: list[list[tuple[Dim, Dim]]] = []  # For each axis, the sizes and strides that make it up.
        for wanted in reversed(self.shape):
            groups.insert(0, [])
            while wanted != 1:
                if not merged:
                    return None
                size, stride = merged.pop(0)
                if (rest := _exact_quotient(wanted, size)) is not None:
                    groups[0].insert(0, (size, stride))
                    wanted = rest
                elif (rest := _exact_quotient(size, wanted)) is not None:
                    groups[0].insert(0, (wanted, stride))
                    merged.insert(0, (rest, stride * wanted))
                    wanted = 1
                else:
                    return None
        if merged:
            return None
        parts = [part for axis in order for part in groups[axis]]
        source = self.source.view([size for size, _ in parts], [stride for _, stride in parts])
        return regroup(source, tuple(self.shape[axis] for axis in order))


def regroup(tensor: Tensor | Regrouped, shape: Shape) -> Tensor | Regrouped:
    source = tensor.source if isinstance(tensor, Regrouped) else tensor
    return source.reshaped(shape) or Regrouped(source, shape)


def _exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    quotient = dividend // divisor if dividend != 0 and divisor != 0 else None
    return quotient if quotient is not None and quotient * divisor == dividend else None
