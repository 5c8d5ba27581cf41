"""What tells one model, one set of options or one gpurt from another. Large files are hashed on all cores."""

import dataclasses
import functools
import hashlib
import importlib.resources
import os
import sys
import threading
import time
import zlib
from collections.abc import Callable, Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from pathlib import Path
from typing import BinaryIO

import ml_dtypes
import numpy as np
import onnx
import onnx_ir

_BLOCK = 1 << 20
_MOST_THREADS, _LEAST_BLOCKS_A_THREAD = 8, 8
_IMPORTED_NS = time.time_ns()


def file_digest(path: Path) -> str:
    """The SHA-256 of its blocks' SHA-256s."""
    if not path.is_file():  # Reading a pipe would wait for ever.
        raise FileNotFoundError(path)
    with path.open("rb") as file:
        return _digest_of_blocks(file, lambda block: hashlib.sha256(block).digest()).hex()


def weights_checksum(graph: onnx_ir.Graph) -> str:
    """Of a graph as it was read. Names, order, scalars and vectors are left out, as a reader may change those."""
    tensors = [value.const_value for each in (graph, *graph.subgraphs()) for value in each.initializers.values()]
    constants = (node.attributes.get("value") for node in graph.all_nodes() if node.op_type == "Constant")
    tensors += [attribute.value for attribute in constants if attribute is not None]
    digests = {
        hashlib.sha256(tensor.tobytes()).digest()
        for tensor in tensors
        if isinstance(tensor, onnx_ir.TensorProtocol) and len(tensor.shape) > 1 and tensor.dtype.name != "STRING"
    }
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]


def checksum_of_rest(file: BinaryIO) -> bytes:
    """Finds damage, at less cost than a digest. It equals the `Checksum` of the same bytes."""
    return _digest_of_blocks(file, lambda block: zlib.crc32(block).to_bytes(4))


class Checksum:
    def __init__(self) -> None:
        self._blocks = hashlib.sha256()
        self._crc = self._filled = 0

    def update(self, content: bytes | memoryview) -> None:
        rest = memoryview(content)
        while rest:
            part, rest = rest[: _BLOCK - self._filled], rest[_BLOCK - self._filled :]
            self._crc, self._filled = zlib.crc32(part, self._crc), self._filled + len(part)
            if self._filled == _BLOCK:
                self._end_block()

    def digest(self) -> bytes:
        if self._filled:
            self._end_block()
        return self._blocks.digest()

    def _end_block(self) -> None:
        self._blocks.update(self._crc.to_bytes(4))
        self._crc = self._filled = 0


def _digest_of_blocks(file: BinaryIO, of_block: Callable[[memoryview], bytes]) -> bytes:
    digests: dict[int, bytes] = {}
    turn = threading.Lock()

    def work() -> None:
        block = memoryview(bytearray(_BLOCK))
        while True:
            with turn:
                position, nbytes = file.tell(), file.readinto(block)  # type: ignore[attr-defined]
            if not nbytes:
                return
            digests[position] = of_block(block[:nbytes])

    blocks = os.fstat(file.fileno()).st_size // _BLOCK
    helpers = min(os.cpu_count() or 1, _MOST_THREADS, blocks // _LEAST_BLOCKS_A_THREAD) - 1
    with ThreadPoolExecutor(_MOST_THREADS) as pool:
        others = [pool.submit(work) for _ in range(helpers)]
        work()
        for other in others:
            other.result()
    return hashlib.sha256(b"".join(digests[position] for position in sorted(digests))).digest()


def spelt_out(value: object) -> str:
    """Text that differs if any field does, however deep. Raises TypeError for a kind that it cannot see into."""
    if value is None or isinstance(value, str | bytes | int | float | Enum | Path | np.generic | np.dtype):
        return repr(value)
    if isinstance(value, np.ndarray):
        parts = [spelt_out((value.dtype, value.tolist()))]
    elif dataclasses.is_dataclass(value):
        parts = [f"{each.name}={spelt_out(getattr(value, each.name))}" for each in dataclasses.fields(value)]
    elif isinstance(value, Mapping):
        parts = sorted(map(spelt_out, value.items()))
    elif isinstance(value, Set):
        parts = sorted(map(spelt_out, value))
    elif isinstance(value, list | tuple):
        parts = list(map(spelt_out, value))
    else:
        raise TypeError(f"a {type(value).__name__} cannot be part of a key")
    return f"{type(value).__name__}({', '.join(parts)})"


@functools.cache
def code_digest() -> str | None:
    """Of gpurt's own files, since a checkout changes under one version number, and of where they lie.

    None if they have changed since they were imported: they are then not the code that runs.
    """
    versions = [sys.version, *(library.__version__ for library in (np, ml_dtypes, onnx, onnx_ir))]
    digest = hashlib.sha256(repr(versions).encode())
    roots = (str(importlib.resources.files(package)) for package in ("gpurt", "gpurt.kernels_cuda"))
    for path in sorted({path for root in roots for path in _files_under(root)}):
        with open(path, "rb", buffering=0) as file:
            digest.update(os.fsencode(path) + b"\0" + file.read())
            if _IMPORTED_NS < os.fstat(file.fileno()).st_mtime_ns <= time.time_ns():
                return None
    return digest.hexdigest()


def _files_under(folder: str) -> list[str]:
    found = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith((".", "__pycache__")):
                found += _files_under(entry.path) if entry.is_dir() else [entry.path]
    return found
