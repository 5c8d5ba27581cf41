"""Checks `load`'s options, and finds the device that they ask for."""

import functools
import logging
import re

from gpurt.device import Device, open_device
from gpurt.errors import Error

_PRECISIONS = ("fp32", "tf32", "fp16", "bf16")
_NOT_YET = {"int8", "tensorrt", "onnxruntime"}
_FIRST_WITH_BF16_AND_TF32 = (8, 0)


def check_choices(precision: str, backend: str) -> None:
    for name, value, choices in (("precision", precision, _PRECISIONS), ("backend", backend, ("native",))):
        if value not in choices:
            known = ", which this version of gpurt does not offer" if str(value) in _NOT_YET else ""
            raise Error(f"Expected {name} to be {' or '.join(map(repr, choices))}, but found {value!r}{known}.")


def find_device(device: str) -> Device | None:
    """None stands for the CPU."""
    if device == "cpu":
        return None
    if device == "auto":
        try:
            gpu = open_device(0)
        except Error as error:
            _say_once(f"gpurt is running on the CPU, as it can use no GPU. {error}")
            return None
        _say_once(f"gpurt is running on cuda:0 ({gpu.name}).")
        return gpu
    if not isinstance(device, str) or not (match := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", device)):
        raise Error(f"Expected device to be 'auto', 'cpu', 'cuda' or one such as 'cuda:1', but found {device!r}.")
    return open_device(int(match[1] or 0))


def precision_used(precision: str, gpu: Device | None) -> str:
    if gpu is None:
        return "fp32"  # NumPy has no fast 16-bit products.
    if gpu.capability >= _FIRST_WITH_BF16_AND_TF32 or precision in ("fp32", "fp16"):
        return precision
    if precision == "tf32":
        return "fp32"
    raise Error(
        f"bf16 needs compute capability 8.0, but {gpu.name} has {gpu.capability[0]}.{gpu.capability[1]}. "
        'Use precision="fp16".'
    )


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger("gpurt").warning(message)  # The level that shows when logging has not been set up.
