"""Holds a feed to ONNX Runtime's rules, which are stricter than a model's own: an array is never converted."""

from typing import Any

import numpy as np

from gpurt.device import is_device_array
from gpurt.onnxruntime import errors
from gpurt.onnxruntime.description import NodeArg
from gpurt.onnxruntime.element_types import numpy_type, onnx_type, onnx_type_named, tensor_string
from gpurt.onnxruntime.values import OrtValue
from gpurt.runtime.inputs import host_array
from gpurt.support.errors import Error
from gpurt.support.specs import Spec


def accepted(spec: Spec, declared: NodeArg, value: Any) -> Any:
    """The value as the model is to get it."""
    if isinstance(value, OrtValue):
        value = value._array
    if value is None:
        if not declared.type.startswith("optional"):
            raise errors.Fail(f"The input {spec.name!r} is not optional, but was given None. Pass an array.")
        return None
    kind = declared.type.removeprefix("optional(").removesuffix(")" * declared.type.startswith("optional"))
    if kind.startswith("seq(tensor"):
        if not isinstance(value, list):
            raise errors.InvalidArgument(f"The input {spec.name!r} takes {kind}. Pass a list of arrays.")
        item = Spec(spec.name, numpy_type(onnx_type_named(kind[4:-1])), None)
        return [_tensor(item, each) for each in value]
    if spec.dtype is None:
        return _tensor(Spec(spec.name, numpy_type(onnx_type_named(kind)), None), value)
    array = _tensor(spec, value)
    # ONNX Runtime does not check a scalar's shape, and applications pass [x] for one.
    return array.reshape(()) if spec.shape == () and array.size == 1 else array


def has_declared_shape(spec: Spec, value: Any) -> bool:
    if spec.shape is None or spec.dtype is None:
        return True
    fits = (isinstance(size, str) or size == found for size, found in zip(spec.shape, value.shape, strict=False))
    return len(spec.shape) == value.ndim and all(fits)


def _tensor(spec: Spec, value: Any) -> Any:
    assert spec.dtype is not None
    if isinstance(value, np.ndarray | np.generic) or (is_device_array(value) and hasattr(value, "flags")):
        if value.dtype != spec.dtype and onnx_type(value.dtype) != onnx_type(spec.dtype):
            raise errors.InvalidArgument(
                f"Unexpected input data type for {spec.name!r}: it takes {tensor_string(spec.dtype)}, but was given "
                f"{tensor_string(value.dtype)}. Convert it to {spec.dtype} first."
            )
        if is_device_array(value):
            return value
    elif not isinstance(value, list):
        raise errors.RuntimeError(
            f"The input {spec.name!r} takes a NumPy array, a list or an OrtValue, but was given a "
            f"{type(value).__name__}. Convert it first."
        )
    try:
        return host_array(spec, value)
    except Error as error:
        raise errors.RuntimeError(str(error)) from error
