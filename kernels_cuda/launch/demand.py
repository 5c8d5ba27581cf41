"""How much a layer will be used, which decides how many kernels it is worth compiling for it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import onnx_ir as ir

from gpurt.graph.dims import Dim, symbols_in
from gpurt.graph.facts import Operation
from gpurt.graph.shapes.arithmetic import compile_dims
from gpurt.plan.symbols import is_batch

_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "ConvInteger", "MatMulInteger")
_FEW_LAYERS = 16  # A model with fewer gets no more kernels for each.
_BATCHES, _SIDES = (1, 2, 4, 8, 16, 32, 128), (32, 64, 128, 256, 512, 1024, 2048)


@dataclass(frozen=True)
class Demand:
    importance: float = 1  # Of all the layers like it together. That of a small model's one layer is 1.
    when: Dim = 1  # Where no fused kernel does its work. This is only advice: the launches must suit every size.

    def least(self, size: Dim) -> int:
        """The layer seldom runs below this. It is found from samples that lie an octave apart."""
        if self.when == 1:
            return 0
        symbols = list(symbols_in([size, self.when]))
        compute = compile_dims(symbols, [size, self.when])
        samples = [compute(*[n if is_batch(x) else side for x in symbols]) for n in _BATCHES for side in _SIDES]
        return min((value for value, runs in samples if runs), default=max(samples)[0]) // 2


def importances(nodes: Iterable[ir.Node]) -> dict[ir.Node, float]:
    """Layers with weights of one shape will share their kernels."""
    kinds = {node: (node.op_type, Operation(node).shape(1)) for node in nodes if node.op_type in _PRODUCTS}
    counts = Counter(kinds.values())
    return {node: counts[kind] / max(len(kinds) / _FEW_LAYERS, 1) for node, kind in kinds.items()}
