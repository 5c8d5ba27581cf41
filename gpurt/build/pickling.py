"""A model's optimised graph as bytes, weights included, so that a pickle needs no file where it is opened."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from gpurt.frontends import layer_file
from gpurt.support.specs import Spec

_FUNCTION = "forward"


def pack(graph: ir.Graph, outputs: Sequence[Spec]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        layer_file.write(path := Path(folder, "model"), {_FUNCTION: (graph, list(outputs))}, {})
        return path.read_bytes()


def unpack(content: bytes) -> ir.Model:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(content)
        return layer_file.read(path).functions[_FUNCTION]
