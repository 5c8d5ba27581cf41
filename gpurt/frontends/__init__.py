"""Reads model files. Whatever the format, the result is one ONNX graph."""

import os
from pathlib import Path

from google.protobuf.message import EncodeError
from onnx import ModelProto

from gpurt.frontends.formats import Format, identify, map_file
from gpurt.frontends.imported import Imported
from gpurt.frontends.locate import locate
from gpurt.frontends.onnx import read_onnx
from gpurt.frontends.paddle import read_paddle
from gpurt.graph.shapes.declared import DeclaredSizes
from gpurt.support.errors import Error

__all__ = ["Imported", "locate", "read_bytes", "read_file", "read_model", "read_proto"]


def read_model(source: str | os.PathLike[str]) -> Imported:
    """Reads the model at a file, a folder, a prefix or `hf://owner/name[/file]`.

    Its graph is in opset 23 or later, sorted, with no local functions and no initializer among its inputs.
    """
    return read_file(locate(source))


def read_file(program: Path, parameters: str = "") -> Imported:
    """`parameters` is for Paddle's weights, if they do not have their usual name."""
    if identify(map_file(program), str(program)) is Format.ONNX:
        return Imported(read_onnx(program), DeclaredSizes.LOOSE)
    return Imported(read_paddle(program, parameters or None), DeclaredSizes.ADVICE)


def read_bytes(program: bytes, parameters: bytes = b"") -> Imported:
    if identify(memoryview(program), "The model buffer") is Format.ONNX:
        return Imported(read_onnx(Path("The model buffer"), program), DeclaredSizes.LOOSE)
    return Imported(read_paddle(program, parameters or None), DeclaredSizes.ADVICE)


def read_proto(model: ModelProto, path: Path | None = None) -> Imported:
    """The proto is left as it is. Its external data is looked for beside `path`."""
    try:
        content = model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise Error("Expected a ModelProto under 2 GiB. Save it with external data, and pass its path.") from error
    read = read_onnx(path or Path("The ModelProto"), content, lies_at_path=path is not None)
    return Imported(read, DeclaredSizes.LOOSE)
