"""The weights file: a header, then little-endian arrays, each on a multiple of 64 bytes."""

import mmap
import struct
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...support.errors import Error

MAGIC = b"GPURTWTS"
VERSION = 1
HEADER = struct.Struct("<8sI52x")
_REMEDY = "Copy the package again, or export the model again."


def map_weights(
    path: Path, nbytes: int, checksum: int, table: Sequence[tuple[int, str, tuple[int, ...]]]
) -> list[np.ndarray]:
    """Read-only views of the file. Its size and CRC-32 come from the code, so another model's file is refused too."""
    if sys.byteorder != "little":
        raise Error("The weights are little-endian, but this machine is not. Run the package on x86-64 or ARM64.")
    try:
        with path.open("rb") as file:
            header = file.read(HEADER.size)
            if len(header) < HEADER.size or not header.startswith(MAGIC):
                raise Error(f"{path} is damaged: it does not start as a weights file does. {_REMEDY}")
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise Error(f"Cannot read the weights in {path}: {error.strerror or error}. {_REMEDY}") from error
    if (version := HEADER.unpack(header)[1]) != VERSION:
        raise Error(f"{path} has format version {version}, but this package reads version {VERSION}. {_REMEDY}")
    if len(content) != nbytes:
        raise Error(f"{path} is damaged: expected {nbytes:,} bytes, but found {len(content):,}. {_REMEDY}")
    if zlib.crc32(content) != checksum:
        raise Error(f"{path} is damaged, or belongs to another model: its checksum is wrong. {_REMEDY}")
    return [np.ndarray(shape, dtype, content, offset) for offset, dtype, shape in table]
