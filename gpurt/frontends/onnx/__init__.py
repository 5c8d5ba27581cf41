"""ONNX files."""

from gpurt.frontends.onnx.reader import external_locations, read_onnx

__all__ = ["external_locations", "read_onnx"]
