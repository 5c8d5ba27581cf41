"""Tensor maps, through which Hopper's TMA unit loads boxes of a matrix. Only the driver can encode one.

A map describes just its matrix. One with generous bounds would serve many sizes, but cuda.h lets TMA touch memory
that no load asks for, up to 128 KiB of it if the map says that the matrix is as large.
"""

import ctypes
from itertools import compress, starmap

import numpy as np

from gpurt.device.direct import as_address, check_all, find_function

MAP_WORDS = 16
FIELDS = 4  # The address, the bytes in a row, the rows, and the bytes from one row to the next.
MOST_ROWS, STRIDE_LIMIT = 1 << 31, 1 << 40

_ALIGNMENT = 64
_PARAMETERS_START = 0x210  # In sm_90's constant bank. Alignment counts from the bank, not from the first parameter.
_BOX, _STEPS = (ctypes.c_uint32 * 2)(128, 64), (ctypes.c_uint32 * 2)(1, 1)  # As `copy_box` says, in ptx.cuh.
_BYTES, _NOT_INTERLEAVED, _SWIZZLE_128, _FETCHES_128, _FILLS_ZEROS = 0, 0, 3, 2, 0  # From cuda.h's enums.


def padding_words(words_before: int) -> int:
    """Between a kernel's other arguments and its map."""
    return -(_PARAMETERS_START + 8 * words_before) % _ALIGNMENT // 8


class MapEncoder:
    """`words` has `leading` ones for the caller to fill, and then the maps. It serves one thread at a time."""

    def __init__(self, leading: int, maps: int) -> None:
        self._encode = find_function("cuTensorMapEncodeTiled", 12000, 0)
        self._fields = np.zeros((maps, FIELDS), np.int64)
        self._rows = self._fields[:, 2]
        room = np.zeros(leading + (maps + 1) * MAP_WORDS, np.int64)
        self.words = room[-room[leading:].ctypes.data % _ALIGNMENT // 8 :][: leading + maps * MAP_WORDS]
        outs, fields = self.words[leading:].ctypes.data, self._fields.ctypes.data
        self._calls = [_arguments(outs + 8 * MAP_WORDS * i, fields + 8 * FIELDS * i) for i in range(maps)]

    def encode(self, picks: np.ndarray) -> None:
        """Writes the maps whose fields are `words[picks]`. It skips those of no rows."""
        self.words.take(picks, out=self._fields, mode="wrap")  # The default mode copies once more.
        check_all(starmap(self._encode, compress(self._calls, self._rows.tolist())), "encode a tensor map")


def _arguments(out: int, fields: int) -> tuple[object, ...]:
    """For the driver. They lead to the fields, and so hold for every size."""
    address = ctypes.c_void_p.from_address(fields)
    arrays = map(as_address, (fields + 8, fields + 24, ctypes.addressof(_BOX), ctypes.addressof(_STEPS)))
    return as_address(out), _BYTES, 2, address, *arrays, _NOT_INTERLEAVED, _SWIZZLE_128, _FETCHES_128, _FILLS_ZEROS
