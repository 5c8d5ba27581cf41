"""gpurt's own ops for sizes that only the device knows. `gpurt.passes.padding` adds them, and no file holds them.

A *count* is such a size, as an int64 scalar on the device. A *padded* tensor has room for the most that its counts can
be. Its elements lie at the start of each axis, and the rest holds anything.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from gpurt.graph.dims import Symbol
from gpurt.graph.facts import INT64

SIZES = "Sizes"  # Gives its formulas' values. Its inputs are their counts.
JOINED_POSITIONS = "JoinedPositions"  # From [counts, bounds] of a concatenation's parts to where its elements lie.
REFIT = "Refit"  # The same elements with other padding. Its formulas are the new shape.
TRIM = "Trim"  # The host reads the counts, its first input. Each other input starts with the elements of an output.

FORMULAS = "formulas"  # In the meta of each of those nodes.
WAITS_BECAUSE = "waits because"  # In the meta of a node that needs the host: why.
ON_DEVICE = "on device"  # In the meta of a node that NumPy cannot stand in for.
STANDS_FOR = "stands for"  # In the meta of a node of a padded graph: that of the lowered graph whose work it does.


@dataclass(frozen=True)
class Formulas:
    counts: Sequence[Symbol]  # Those that the node's inputs hold.
    dims: np.ndarray
    dtype: np.dtype = INT64


def formulas_of(node: ir.Node) -> Formulas:
    return node.meta[FORMULAS]
