"""Paddle's inference models: two readers, one form of program, and one lowering to ONNX for each op."""

from gpurt.frontends.paddle.reader import read_paddle, separate_parameter_files

__all__ = ["read_paddle", "separate_parameter_files"]
