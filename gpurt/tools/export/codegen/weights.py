"""Gathers a model's constants into the file that `runtime/exported/weights.py` reads."""

import zlib

import numpy as np

from gpurt.runtime.exported.weights import HEADER, MAGIC, VERSION
from gpurt.tools.export.codegen.literals import listing, literal

_ALIGNMENT = 64


class Weights:
    def __init__(self) -> None:
        self.pieces: list[bytes | memoryview] = [HEADER.pack(MAGIC, VERSION)]
        self.table: list[tuple[int, str, tuple[int, ...]]] = []
        self._nbytes = HEADER.size

    def add(self, array: np.ndarray) -> int:
        """Gives the array's index in the table."""
        self.table.append((self._nbytes, array.dtype.name, array.shape))
        padding = -array.nbytes % _ALIGNMENT
        self.pieces += [np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, bytes(padding)]
        self._nbytes += array.nbytes + padding
        return len(self.table) - 1

    def expression(self, array: np.ndarray) -> str:
        if array.dtype.kind in "OSUT":  # Strings have no fixed size to be mapped by.
            return f"np.array({literal(array.ravel().tolist())}, object).reshape({literal(array.shape)})"
        return f"w[{self.add(array)}]"

    def source(self) -> str:
        checksum = 0
        for piece in self.pieces:
            checksum = zlib.crc32(piece, checksum)
        return (
            '"""What weights.bin must hold: its size, its CRC-32, and the offset, type and shape of each array."""\n\n'
            f"NBYTES = {self._nbytes}\nCHECKSUM = {checksum:#010x}\n{listing('TABLE', map(literal, self.table))}\n"
        )
