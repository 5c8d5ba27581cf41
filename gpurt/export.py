"""`gpurt export`, for a program that must register its own ops first."""

from gpurt.tools.export import export_engines, export_onnx, export_python  # noqa: F401

__all__ = ["export_python"]
