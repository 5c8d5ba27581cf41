"""What a user can choose about TensorRT."""

import os
from dataclasses import dataclass
from numbers import Integral

from gpurt.support.errors import Error


@dataclass(frozen=True)
class TensorRtOptions:
    min_subgraph_size: int = 3  # A subgraph of fewer ops stays on native kernels.
    excluded_ops: frozenset[str] = frozenset()  # ONNX op types.
    workspace_bytes: int | None = None  # The most scratch memory that one layer may take.
    strict_shapes: bool = False  # Raise outside every profile, instead of answering from native kernels.
    cache_dir: str | os.PathLike[str] | None = None  # By default, the user's cache folder.

    def __post_init__(self) -> None:
        if isinstance(self.excluded_ops, str):
            raise Error(f"Expected excluded_ops as a set of op types, but found {self.excluded_ops!r}. Put it in one.")
        object.__setattr__(self, "excluded_ops", frozenset(self.excluded_ops))
        for name in ("min_subgraph_size", *["workspace_bytes"] * (self.workspace_bytes is not None)):
            if not isinstance(number := getattr(self, name), Integral) or not 0 <= int(number) < 2**63:
                raise Error(f"Expected {name} to be a whole number, 0 or more, but found {number!r}.")
            object.__setattr__(self, name, int(number))
