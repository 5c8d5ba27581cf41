"""Types as ONNX Runtime spells them, such as "tensor(float)"."""

from typing import Any

import numpy as np
import onnx

from gpurt.onnxruntime import errors

_NAMES = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}
_NUMBERS = {f"tensor({name})": number for number, name in _NAMES.items()}


def type_string(declared: onnx.TypeProto) -> str:
    match declared.WhichOneof("value"):
        case "sequence_type":
            return f"seq({type_string(declared.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({type_string(declared.optional_type.elem_type)})"
        case "map_type":
            return f"map({_NAMES.get(declared.map_type.key_type)},{type_string(declared.map_type.value_type)})"
        case "sparse_tensor_type":
            return f"sparse_tensor({_NAMES.get(declared.sparse_tensor_type.elem_type)})"
    return f"tensor({_NAMES.get(declared.tensor_type.elem_type)})"


def tensor_string(dtype: np.dtype) -> str:
    return f"tensor({_NAMES[onnx_type(dtype)]})"


def onnx_type(dtype: np.dtype) -> int:
    try:
        if dtype.kind != "c":
            return onnx.helper.np_dtype_to_tensor_dtype(
                np.dtype(object) if dtype.kind in "SUT" else dtype.newbyteorder("=")
            )
    except (KeyError, ValueError):
        pass
    raise errors.RuntimeError(f"A tensor cannot hold {dtype}. Convert the array to the type that the model takes.")


def onnx_type_named(name: str) -> int:
    if name not in _NUMBERS:
        raise errors.ValueError(f'Expected a type such as "tensor(float)", but found {name!r}.')
    return _NUMBERS[name]


def numpy_type(element_type: Any) -> np.dtype:
    """From NumPy's type or ONNX's number for it."""
    try:
        if isinstance(element_type, int):
            return onnx.helper.tensor_dtype_to_np_dtype(element_type)
        if element_type is not None:
            return np.dtype(element_type)
    except (KeyError, TypeError):
        pass
    raise errors.RuntimeError(f"Expected a NumPy type or an onnx.TensorProto type, but found {element_type!r}.")
