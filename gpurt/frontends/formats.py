"""Tell model formats apart by their bytes, and name the files that people mistake for models."""

import enum
import json
import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from gpurt.support.errors import Error

EXPECTED = "an ONNX model or a Paddle program (.pdmodel, __model__ or .json)"
LFS_POINTER = b"version https://git-lfs"
_EXPORT = "Export the model to ONNX, or with paddle.jit.save."
_DOWNLOAD = "Download the raw file instead."
_UNPACK = "Unpack it, and pass the model inside."
# Matched at the start of a file: what it is, and what to do about it.
_FOREIGN = (
    (rb"\Z", "an empty file", "Download or export it again."),
    (LFS_POINTER, "a Git LFS pointer", "Run `git lfs pull` to fetch the real file."),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|meta|title|h1|\?xml)", "an HTML or XML page", _DOWNLOAD),
    (
        rb'(?i)\s*(\{\s*"(error|message|detail)"\s*:|([45]\d\d:? )?(\w+ )?(not found|forbidden|unauthorized)|'
        rb"invalid (username|credentials)|access (denied|to model))",
        "a server's error message",
        "Check the address and your access to it, and download the file again.",
    ),
    (rb"PK\x03\x04.{26}layer\.json", "a layer that gpurt saved", "Open it with gpurt.jit.load."),
    (rb"\x93NUMPY|PK\x03\x04.{26}[^\0]{0,200}\.npy", "NumPy arrays, with no graph", _EXPORT),
    (rb"PK\x03\x04.{26}[^\0]{0,200}data\.pkl", "a PyTorch checkpoint", _EXPORT),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb"\x1f\x8b\x08|BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!", "a compressed archive", _UNPACK),
    (rb".{257}ustar(\x0000|  \0)", "a tar archive", _UNPACK),
    (rb"\x80[\x02-\x05][\x95\x8a}(\]c]", "a pickled checkpoint, which gpurt never unpickles", _EXPORT),
    (rb'.{4}\0{4}\{"', "a safetensors checkpoint, which holds weights and no graph", _EXPORT),
    (rb"ftrt|ptrt", "a TensorRT engine", "Pass the ONNX or Paddle model that it was built from."),
    (rb"\s*<?\s*ir_version\s*:", "an ONNX model as text", "Read it with onnx.load, and save it as a .onnx file."),
    (rb"GGUF|\x89HDF|.{4}(TFL3|ORTM)", "another runtime's model (GGUF, Keras, LiteRT or ORT format)", _EXPORT),
)
_SIGNS = [(re.compile(pattern, re.DOTALL), what, remedy) for pattern, what, remedy in _FOREIGN]


class Format(enum.Enum):
    ONNX = "ONNX"
    PROGRAM_DESC = "ProgramDesc"
    PIR = "PIR"


class FileState(NamedTuple):
    size: int
    inode: int
    changed_ns: tuple[int, int]


def file_state(path: Path) -> FileState:
    status = path.stat()
    return FileState(status.st_size, status.st_ino, (status.st_mtime_ns, status.st_ctime_ns))


_noted: ContextVar[dict[Path, FileState] | None] = ContextVar("noted files", default=None)


@contextmanager
def noting_files(states: dict[Path, FileState]) -> Iterator[None]:
    """Adds each file that this thread maps meanwhile, as it was before. Readers map every file that they read."""
    token = _noted.set(states)
    try:
        yield
    finally:
        _noted.reset(token)


def note_file(path: Path) -> None:
    """For another name of a file that is mapped already. It may lead elsewhere next time."""
    if (states := _noted.get()) is not None and path not in states:
        states[path] = file_state(path)


@contextmanager
def accessing(path: Path) -> Iterator[None]:
    """Reports a failure of the file system as an `Error` about the path."""
    try:
        yield
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error


def map_file(path: Path) -> memoryview:
    """The file's bytes, read only as they are touched."""
    with accessing(path):
        note_file(path)
        with path.open("rb") as file:
            if path.stat().st_size == 0:
                return memoryview(b"")
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def detect(content: memoryview) -> Format | None:
    """The format that the content begins like. It may still be cut or damaged further on."""
    head = bytes(content[:1024])
    if _foreign(head):
        return None
    if re.match(r'\s*\{\s*"(base_code|program)"\s*:\s*\{', head.decode(json.detect_encoding(head), "replace")):
        return Format.PIR
    # Protobuf writes fields in order: a ProgramDesc opens with block 0, and an ONNX model with its IR version.
    if re.match(rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x08\x00\x10", head):
        return Format.PROGRAM_DESC
    if re.match(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]", head):
        return Format.ONNX
    return None


def identify(content: memoryview, label: str) -> Format:
    found = detect(content)
    if found is not None:
        return found
    reject_foreign(content, label, EXPECTED)
    head = bytes(content[:16])
    if is_parameters(content):
        what, remedy = "what looks like Paddle parameters", "Pass the program file beside it, or its folder."
    elif not any(head):
        what, remedy = "zeros, as an unfinished download leaves", "Download it again."
    elif head.lstrip().startswith((b"{", b"[")):
        what, remedy = "JSON that is not a Paddle program", "Pass the model file itself, or its folder."
    else:
        what, remedy = f"a file that begins with {head!r}", _EXPORT
    raise Error(f"{label}: expected {EXPECTED}, found {what}. {remedy}")


def is_parameters(content: memoryview) -> bool:
    """Whether it begins as a Paddle parameter does: two versions and a count, all zero, then a header's length."""
    return content[:16] == bytes(16) and any(content[16:20])


def reject_foreign(content: memoryview, label: str, expected: str) -> None:
    """Raise if the content is of a well-known kind that is neither a model nor its weights."""
    if found := _foreign(bytes(content[:1024])):
        raise Error(f"{label}: expected {expected}, found {found[0]}. {found[1]}")


def _foreign(head: bytes) -> tuple[str, str] | None:
    return next(((what, remedy) for sign, what, remedy in _SIGNS if sign.match(head)), None)
