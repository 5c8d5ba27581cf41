"""The numbers that a call gives to a plan's symbols."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from gpurt.graph.dims import Symbol, evaluate
from gpurt.graph.facts import Requirement, facts
from gpurt.graph.shapes.assumptions import Assumption, UnplannedSizeError
from gpurt.graph.shapes.inference import describe
from gpurt.support.errors import Error

Sizes: TypeAlias = dict[Symbol, int]

_TYPICAL_BATCH, _TYPICAL_SIDE = 4, 256


def read_symbols(symbols: Iterable[Symbol], array: Any, sizes: Sizes) -> None:
    for symbol in symbols:
        sizes[symbol] = int(np.asarray(array).flat[symbol.index]) if symbol.is_element else array.shape[symbol.index]


def is_batch(symbol: Symbol) -> bool:
    return symbol.index == 0 and not symbol.is_element


def typical_sizes(symbols: Iterable[Symbol], known: Mapping[Symbol, int]) -> Sizes:
    """Sizes to arrange memory for. A poor guess wastes some of it, and nothing else."""
    return {symbol: known.get(symbol, _TYPICAL_BATCH if is_batch(symbol) else _TYPICAL_SIDE) for symbol in symbols}


def one_typical_item(symbols: Iterable[Symbol]) -> Sizes:
    return {symbol: 1 if is_batch(symbol) else size for symbol, size in typical_sizes(symbols, {}).items()}


def unmet(requirement: Requirement, sizes: Sizes) -> Error:
    known = (facts(value).shape for value in requirement.node.inputs if value is not None)
    shapes = ["?" if shape is None else [evaluate(size, sizes) for size in shape] for shape in known]
    return (UnplannedSizeError if isinstance(requirement, Assumption) else Error)(
        f"The model cannot run at this size: {describe(requirement.node, shapes)} needs {requirement.need}. "
        "Pad or resize the inputs to a size that the model was made for."
    )
