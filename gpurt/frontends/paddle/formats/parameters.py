"""Paddle's parameter records. They hold no names, so each is checked against the variable that it must be."""

import math
import os
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from gpurt.frontends.confinement import stays_inside
from gpurt.frontends.formats import map_file, reject_foreign
from gpurt.frontends.paddle.formats.dtypes import DTYPES
from gpurt.frontends.paddle.formats.messages import TensorDesc
from gpurt.frontends.paddle.formats.program import Program
from gpurt.support.errors import Error
from gpurt.support.mapped import copied_out

Parameters = dict[str, np.ndarray]
_REMEDY = "Use the parameters that were exported with this program, or download them again."


def read_combined(program: Program, content: memoryview, label: str) -> Parameters:
    return _Records(program, content, label).read_all(program.parameters)


def read_separate(program: Program, folder: Path, program_file: Path | None = None) -> Parameters:
    parameters: Parameters = {}
    for name in program.parameters:
        # Odd spellings are refused too: as a, ./a and .//a, one file could be read any number of times.
        if not stays_inside(name, folder, program_file) or Path(name).as_posix() != name:
            raise Error(f"{program.label}: expected parameters inside {folder}, found the name {name!r}. {_REMEDY}")
        file = folder / name
        if not os.path.isfile(file):
            raise Error(f"{folder}: expected a file for parameter {name!r}, found none. {_REMEDY}")
        parameters |= _Records(program, map_file(file), str(file)).read_all([name])
    return parameters


class _Records:
    def __init__(self, program: Program, content: memoryview, label: str) -> None:
        self._program = program
        self._content = content
        self._label = label
        self._offset = 0
        self._name = ""

    def read_all(self, names: list[str]) -> Parameters:
        if names and bytes(self._content[:4]) != bytes(4):
            reject_foreign(self._content, self._label, f"Paddle parameters, starting with {names[0]!r}")
        parameters = {name: self._read(name) for name in names}
        if self._offset != len(self._content):
            raise Error(
                f"{self._label}: expected {self._offset:,} bytes for the program's {len(names)} parameters, "
                f"found {len(self._content):,}. {_REMEDY}"
            )
        return parameters

    def _read(self, name: str) -> np.ndarray:
        self._name = name
        self._version()
        for _ in range(self._integer(8)):
            self._take(self._integer(8), "sequence offsets")
        self._version()
        try:
            description = TensorDesc.FromString(bytes(self._take(self._integer(4), "header")))
        except DecodeError as error:
            raise self._fault("a tensor's header", "other data") from error
        dtype, shape = DTYPES.get(description.data_type), tuple(description.dims)
        declared = self._program.variables[name]
        sizes = declared.shape or ()
        # Before Paddle had tensors of rank 0, it stored them with shape [1].
        fits = {shape, sizes} == {(), (1,)} or (
            len(shape) == len(sizes) and all(size in (None, found) for size, found in zip(sizes, shape, strict=True))
        )
        # Quantisation and mixed-precision tools rewrite the records' types, and not always the program's.
        if dtype is None or not fits or min(shape, default=0) < 0:
            found = dtype.name if dtype else f"type {description.data_type}"
            raise self._fault(f"shape {list(sizes)}", f"{found} {list(shape)}")
        if math.prod(size or 1 for size in shape) * dtype.bitwidth >= 2**63:
            raise self._fault("a size that memory can hold", f"shape {list(shape)}")
        data = self._take(math.prod(shape) * dtype.bitwidth // 8, "data")
        # Records are not aligned, and a copy also frees the caller to change the file or the buffer.
        return copied_out(data).view(dtype.numpy()).reshape(shape)

    def _version(self) -> None:
        if version := self._integer(4):
            raise self._fault("a record of version 0", f"version {version}")

    def _integer(self, size: int) -> int:
        return int.from_bytes(self._take(size, "header"), "little")

    def _take(self, size: int, what: str) -> memoryview:
        left = len(self._content) - self._offset
        if size > left:
            raise self._fault(f"{size:,} bytes of {what}", f"{left:,} before the end")
        self._offset += size
        return self._content[self._offset - size : self._offset]

    def _fault(self, expected: str, found: str) -> Error:
        return Error(
            f"{self._label}: parameter {self._name!r} at byte {self._offset:,}: "
            f"expected {expected}, found {found}. {_REMEDY}"
        )
