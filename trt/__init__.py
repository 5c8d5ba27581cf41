"""The TensorRT backend. TensorRT itself is imported only when an engine is asked for."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from gpurt.device import Device
from gpurt.errors import Error
from gpurt.kernels_cuda.site import Target
from gpurt.plan.executors import Executor, GpuExecutor
from gpurt.specs import Profile
from gpurt.trt import shape_ranges
from gpurt.trt.options import TensorRtOptions
from gpurt.trt.report import BuildReport, EngineSummary

__all__ = ["BuildReport", "EngineSummary", "TensorRtOptions", "build_engines", "make_executor", "shape_ranges"]


def make_executor(
    graph: ir.Graph,
    device: Device,
    target: Target,
    profiles: Sequence[Mapping[str, Profile]],
    options: TensorRtOptions,
    native: GpuExecutor,
) -> Executor:
    raise Error("This version of gpurt cannot run TensorRT engines.")


def build_engines(
    graph: ir.Graph, profiles: Sequence[Mapping[str, Profile]], options: TensorRtOptions, *, allows_tf32: bool = False
) -> BuildReport:
    raise Error("This version of gpurt cannot build TensorRT engines.")
