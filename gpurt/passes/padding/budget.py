"""Decides whether a padded result costs so much that waiting for its count is better."""

import math
from collections.abc import Iterable

import onnx_ir as ir

from gpurt.graph.dims import Dim, evaluate, product, symbols_in
from gpurt.graph.facts import FLOAT32, Operation, facts
from gpurt.graph.shapes.inference import has_exact_shapes
from gpurt.plan.symbols import typical_sizes

_FREE_BYTES = 256 << 20
_FREE_PRODUCTS = 1 << 35  # About 0.1 ms of an H100's tensor cores, by its data sheet.
_GROWTH = 8  # Over the largest tensor that is not padded, as floats. Coordinates take more room than an element.
_VAST = 1 << 16  # For every open size, which shows a cost that grows faster than the model's own.


def _at_two_sizes(dim: Dim) -> list[int]:
    symbols = symbols_in([dim])
    return [evaluate(dim, sizes) for sizes in (typical_sizes(symbols, {}), dict.fromkeys(symbols, _VAST))]


def _nbytes(value: ir.Value, least_itemsize: int = 1) -> Dim:
    known = facts(value)
    if known.shape is None or known.dtype is None:
        return 0
    return product(known.shape) * max(known.dtype.itemsize, least_itemsize)


def _products(node: ir.Node) -> Dim:
    if node.op_type not in ("MatMul", "Conv", "ConvTranspose") or not has_exact_shapes(node):
        return 0
    operation = Operation(node)
    if node.op_type == "ConvTranspose":
        return product(operation.shape()) * product(operation.shape(1)[1:])
    terms = operation.shape()[-1] if node.op_type == "MatMul" else product(operation.shape(1)[1:])
    return product(operation.output_shape()) * terms


class Budget:
    """What the model spends without padding sets the scale."""

    def __init__(self, inputs: Iterable[ir.Value]) -> None:
        self._unseen = {_nbytes(value, FLOAT32.itemsize) for value in inputs}
        self._most_bytes = [_FREE_BYTES] * 2
        self._products: Dim = 0

    def note(self, node: ir.Node) -> None:
        self._unseen.update(_nbytes(value, FLOAT32.itemsize) for value in node.outputs)
        self._products += _products(node)

    def objection(self, node: ir.Node) -> str | None:
        for nbytes in map(_nbytes, node.outputs):
            if (excess := self._excess_bytes(nbytes)) is not None:
                return f"its result at the bound would take {excess}"
        if (products := _products(node)) != 0:
            pairs = zip(_at_two_sizes(products), _at_two_sizes(self._products), strict=True)
            if any(padded > max(_FREE_PRODUCTS, exact) for padded, exact in pairs):
                return "at the bound it would take more arithmetic than all the layers before it"
        return None

    def _excess_bytes(self, nbytes: Dim) -> str | None:
        typical, vast = _at_two_sizes(nbytes)
        while self._unseen and (typical > self._most_bytes[0] or vast > self._most_bytes[1]):
            allowed = (_GROWTH * each for each in _at_two_sizes(self._unseen.pop()))
            self._most_bytes = list(map(max, self._most_bytes, allowed))
        if vast > self._most_bytes[1] and vast != typical:
            return f"over {_GROWTH} times the memory of the model's largest tensor"
        return f"{math.ceil(typical / 2**20):,} MiB" if typical > self._most_bytes[0] else None
