"""What a graph is being rewritten for."""

from dataclasses import dataclass
from enum import Flag, auto

import numpy as np
import onnx_ir as ir

from gpurt.graph.shapes.declared import DeclaredSizes
from gpurt.graph.state import StateRequest
from gpurt.support.calibration_table import Calibration


class Consumer(Flag):
    """Who gets the graph once the passes have run."""

    NUMPY = auto()
    KERNELS = auto()
    TENSORRT = auto()
    CALIBRATOR = auto()  # It watches each layer that can be quantised, so none may be fused.
    ONNX = auto()  # Another runtime, or a file. It optimises for itself.
    QUANTIZED_ONNX = auto()  # The same, but it needs gpurt to insert Q/DQ nodes first.


@dataclass(frozen=True)
class Goal:
    consumer: Consumer
    sizes: DeclaredSizes
    half_type: np.dtype | None = None  # For the layers that are neither quantised nor kept in float32.
    fuses: bool = True
    fp32_ops: frozenset[str] = frozenset()
    fp32_layers: frozenset[str] = frozenset()
    calibration: Calibration | None = None
    state: StateRequest | None = None

    def keeps_fp32(self, node: ir.Node) -> bool:
        kinds = ("Gemm", "MatMul") if node.op_type == "Gemm" else (node.op_type,)
        return node.name in self.fp32_layers or not self.fp32_ops.isdisjoint(kinds)
