"""Paddle's inference models: two readers, one form of program, and one lowering to ONNX for each op."""

from gpurt.frontends.paddle.reader import parse_program, read_paddle

__all__ = ["parse_program", "read_paddle"]
