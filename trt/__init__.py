"""The TensorRT backend. TensorRT itself is imported only when an engine is asked for."""

from gpurt.trt import shape_ranges
from gpurt.trt.backend import build_engines, claims, make_executor
from gpurt.trt.options import TensorRtOptions
from gpurt.trt.report import BuildReport

__all__ = ["BuildReport", "TensorRtOptions", "build_engines", "claims", "make_executor", "shape_ranges"]
