"""Conversions between the ways of naming an element type."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpurt.onnxruntime import InferenceSession, NodeArg, errors
from gpurt.onnxruntime.element_types import numpy_type, onnx_type_named


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_outputs(), name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return onnx_type_named(ort_type)

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        return numpy_type(onnx_type_named(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return getattr(importlib.import_module("torch"), np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> type:
        return np.dtype(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return _by_name(ort_session, TypeHelper.ort_type_to_onnx_type)

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, type]:
        return _by_name(ort_session, TypeHelper.ort_type_to_numpy_type)

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _by_name(ort_session, TypeHelper.ort_type_to_torch_type)


def _type_of(arguments: Sequence[NodeArg], name: str) -> str:
    types = {each.name: each.type for each in arguments}
    if name not in types:
        raise errors.ValueError(f"Expected one of {list(types)}, but found {name!r}.")
    return types[name]


def _by_name(session: InferenceSession, convert: Callable[[str], Any]) -> dict[str, Any]:
    return {each.name: convert(each.type) for each in (*session.get_inputs(), *session.get_outputs())}
