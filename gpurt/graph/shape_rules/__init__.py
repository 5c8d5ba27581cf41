"""One rule for each op that has a kernel: its outputs' exact sizes, and what it requires of its inputs'."""

from gpurt.graph.shape_rules import (  # noqa: F401
    elementwise,
    encodings,
    matmul,
    movement,
    reductions,
    sampling,
    scatter,
    spatial,
    spectra,
)
from gpurt.graph.shape_rules.quantization import QUANTIZING
from gpurt.graph.shape_rules.registry import RULES

__all__ = ["QUANTIZING", "RULES"]
