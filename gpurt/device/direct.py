"""The driver's functions with no bindings in between, for the calls that every run of a model makes many of."""

import ctypes
import functools
from collections.abc import Iterable
from typing import Any, TypeAlias

from . import driver

Address: TypeAlias = object  # As `as_address` gives it.
as_address = ctypes.c_void_p.from_param


@functools.cache
def find_function(name: str, cuda_version: int, converted_arguments: int, *, may_block: bool = False) -> Any:
    """Unless it may block, it keeps the GIL: taking that back from a busy thread takes milliseconds.

    Further arguments must be an `Address` already, which is quicker, or a C int.
    """
    status, address, _ = driver.api.cuGetProcAddress(name.encode(), cuda_version, 0)
    driver.check((status,), f"find {name}")
    prototype = ctypes.CFUNCTYPE if may_block else ctypes.PYFUNCTYPE
    return prototype(ctypes.c_int, *[ctypes.c_void_p] * converted_arguments)(int(address))


def check_all(statuses: Iterable[int], action: str) -> None:
    if status := next(filter(None, statuses), 0):
        raise driver.failure(driver.api.CUresult(status), action)
