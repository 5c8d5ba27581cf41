"""Symbolic sizes, shape inference and rewriting, on onnx_ir graphs."""
