"""Lowers a Paddle op that gpurt lacks to a user's own op of the same name."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from gpurt.frontends.paddle.lowering.builder import Builder, Unsupported, open_shape
from gpurt.frontends.paddle.lowering.registry import LOWERINGS, Lowering
from gpurt.graph.dims import Dim, Symbol

Described = tuple[tuple[Dim, ...], np.dtype]
RanksAndTypes = Callable[[Sequence[Described | None], Mapping[str, Any]], list[tuple[int, np.dtype]]]
_PIR_CUSTOM_DIALECT = "3"
_MOST_RESULTS = 8
_USERS: set[tuple[str, str]] = set()


def add_lowering(name: str, op_type: str, signature: inspect.Signature, ranks_and_types: RanksAndTypes) -> None:
    parameters = [
        each.replace(
            annotation=each.empty,
            kind=each.KEYWORD_ONLY if each.kind is each.KEYWORD_ONLY else each.POSITIONAL_OR_KEYWORD,
        )
        for each in signature.parameters.values()
    ]
    inputs = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]

    def lower(graph: Builder, /, **arguments: Any) -> tuple[ir.Value, ...]:
        values = [arguments.pop(each, None) for each in inputs]
        if any(isinstance(each, list) for each in values):
            raise Unsupported("a list of tensors as an input of a custom op")
        attributes = {key: int(each) if isinstance(each, bool) else each for key, each in arguments.items()}
        results = ranks_and_types([None if each is None else _described(each) for each in values], attributes)
        node = ir.node(op_type, values, attributes, num_outputs=len(results), name=graph.unique(graph.prefix))
        for value, (rank, dtype) in zip(node.outputs, results, strict=True):
            value.name, value.shape = graph.unique(f"{graph.prefix}/{name}"), open_shape(rank)
            value.dtype = ir.DataType.from_numpy(dtype)
        graph.graph.append(node)
        return tuple(node.outputs)

    slots = [["Out", "Y", "Output", "out"], *([f"Out{index}"] for index in range(1, _MOST_RESULTS))]
    entry = Lowering(lower, parameters, {}, slots, frozenset(), {}, any_rank=False)
    for key in (("desc", name), ("pir", name), ("pir", f"{_PIR_CUSTOM_DIALECT}.{name}")):
        if key in _USERS or key not in LOWERINGS:  # gpurt's own lowerings stay.
            LOWERINGS[key] = entry
            _USERS.add(key)


def _described(value: ir.Value) -> Described:
    if value.shape is None or value.dtype is None:
        raise Unsupported("an input of unknown rank for a custom op")
    sizes = tuple(size if isinstance(size, int) else Symbol("size").dim for size in value.shape)
    return sizes, value.dtype.numpy()
