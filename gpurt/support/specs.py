"""How a model's inputs and outputs are described."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .errors import Error


@dataclass(frozen=True)
class Spec:
    """An input or an output. An open size is a string, and the shape is None if even the rank is open.

    The type is None for what is not a tensor, such as a sequence.
    """

    name: str
    dtype: np.dtype | None
    shape: tuple[int | str, ...] | None

    def __str__(self) -> str:
        shape = "of any shape" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"
        return f"{self.name!r}: {'not a tensor' if self.dtype is None else f'{self.dtype} {shape}'}"


@dataclass(frozen=True)
class Profile:
    """The shapes that an input is expected to have. Memory is arranged for `opt` and set aside for `max`.

    Shapes outside the range run all the same.
    """

    min: Sequence[int]
    opt: Sequence[int]
    max: Sequence[int]

    def __post_init__(self) -> None:
        try:
            for name in ("min", "opt", "max"):
                object.__setattr__(self, name, tuple(map(operator.index, getattr(self, name))))
            is_ordered = all(0 <= a <= b <= c for a, b, c in zip(self.min, self.opt, self.max, strict=True))
        except (TypeError, ValueError):
            is_ordered = False
        if not is_ordered:
            raise Error(
                f"Expected three shapes of one rank with 0 <= min <= opt <= max on every axis, but found {self}. "
                "Give each as a tuple of whole numbers."
            )
