"""Paddle's enums, with its values."""

from enum import IntEnum
from typing import TypeVar

import ml_dtypes
import numpy as np

from gpurt.support.errors import Error

Member = TypeVar("Member", bound=IntEnum)


class DataType(IntEnum):
    """A tensor's element type."""

    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


class PlaceType(IntEnum):
    """Where a tensor lives."""

    UNK = -1
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM = 4


class PrecisionType(IntEnum):
    """What layers are computed in. `Int8` takes a model's own quantisation, or else `use_calib_mode`."""

    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


NUMPY_TYPES = {
    each: np.dtype(ml_dtypes.bfloat16 if each is DataType.BFLOAT16 else each.name.lower()) for each in DataType
}


def member(kind: type[Member], value: object) -> Member:
    """Paddle's own enums convert too, as they have the same values."""
    try:
        if isinstance(value, IntEnum) and not isinstance(value, kind):
            raise TypeError
        return kind(value.__index__())  # type: ignore[attr-defined]
    except (AttributeError, TypeError, ValueError):
        choices = ", ".join(f"{kind.__name__}.{each.name}" for each in kind)
        raise Error(f"Expected one of {choices}, but found {value!r}.") from None
