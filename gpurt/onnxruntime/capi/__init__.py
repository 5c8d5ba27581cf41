"""The inner modules of ONNX Runtime from which applications import its exceptions and classes."""

from gpurt.onnxruntime.capi import onnxruntime_pybind11_state

_pybind_state = onnxruntime_inference_collection = onnxruntime_pybind11_state
