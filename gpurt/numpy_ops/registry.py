"""The table of ops, and the one way to call them. Exported packages run on a copy of it."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ..support.errors import Error

Function = TypeVar("Function", bound=Callable[..., Any])
TypeAndShape: TypeAlias = tuple[np.dtype | None, tuple[int | None, ...] | None]  # None stands for what is open.

DATA_ERRORS = (ValueError, IndexError, TypeError, ArithmeticError, MemoryError)  # What an op raises for bad inputs.


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute: the caller's way of running it, and its outputs, which a loop of no iterations needs."""

    run: Callable[..., Sequence[Any]]
    outputs: Sequence[TypeAndShape]


class Schema:
    """What an op takes, as its function's signature says."""

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = inspect.signature(function).parameters.values()
        inputs = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        self.required_inputs = sum(each.default is each.empty for each in inputs)
        self.most_inputs = None if any(each.kind is each.VAR_POSITIONAL for each in parameters) else len(inputs)
        self.attributes = {each.name: each for each in parameters if each.kind is each.KEYWORD_ONLY}
        self.counts_outputs = self.attributes.pop("outputs", None) is not None


class Operator:
    def __init__(
        self, name: str, function: Callable[..., Any], *, random: bool = False, cuda: str = "", private: bool = False
    ) -> None:
        self.name, self.function, self.random, self.cuda, self.private = name, function, random, cuda, private

    @functools.cached_property
    def schema(self) -> Schema:
        return Schema(self.function)  # Reading every op's at import would slow an exported package's start.

    def run(self, outputs: int, attributes: Mapping[str, Any], *inputs: Any) -> tuple[Any, ...]:
        """The op's first `outputs` results. Overflow and invalid arithmetic give IEEE results without a warning."""
        if self.schema.counts_outputs:
            attributes = {**attributes, "outputs": outputs}
        with np.errstate(all="ignore"):
            result = self.function(*inputs, **attributes)
        if outputs == 1 and type(result) is np.ndarray:
            return (result,)
        results = result if isinstance(result, tuple) else (result,)
        if len(results) < outputs:
            raise ValueError(f"{self.name} gives {len(results)} outputs here, but the node has {outputs}")
        return tuple(np.asarray(each) if isinstance(each, np.generic) else each for each in results[:outputs])

    def __call__(self, /, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """`run`, as exported code writes it: a single result comes bare, and bad data raises `Error`."""
        try:
            results = self.run(outputs, attributes, *inputs)
        except DATA_ERRORS as error:
            raise failure(self.name, inputs, error) from error
        return results[0] if outputs == 1 else results


OPERATORS: dict[str, Operator] = {}


def op(name: str, *, random: bool = False, cuda: str = "", private: bool = False) -> Callable[[Function], Function]:
    """Register a function as the ONNX op `name`, with the semantics of opset 23 and later.

    The signature is the schema. Positional parameters are inputs, and keyword-only ones are attributes; a `Literal`
    annotation lists an attribute's values. The keyword `outputs` receives the node's number of outputs.
    The function returns an array, a list (a sequence), or a tuple of those. It never writes to its inputs,
    and may return views of them.

    `cuda` makes it an elementwise op of floats that a GPU runs too. It is a C++ expression for one element, in which
    {0} is the first input and {alpha} is the attribute of that name. The inputs broadcast.

    A `private` op is not ONNX's. Only gpurt's passes make it.
    """

    def register(function: Function) -> Function:
        if name in OPERATORS:
            raise ValueError(f"the op {name} is registered twice")
        OPERATORS[name] = Operator(name, function, random=random, cuda=cuda, private=private)
        return function

    return register


def replace_op(name: str, function: Callable[..., Any]) -> None:
    """For users' own ops, which may be defined again. Their names have `::` in them, so none is a standard op's."""
    OPERATORS[name] = Operator(name, function)


def failure(what: str, inputs: Sequence[Any], error: Exception) -> Error:
    """What to tell the user of one of the `DATA_ERRORS`."""
    shapes = ", ".join(str(list(each.shape)) if hasattr(each, "shape") else "?" for each in inputs if each is not None)
    remedy = "Use a smaller input or batch" if isinstance(error, MemoryError) else "Check the sizes and values given"
    return Error(f"{what} (input shapes {shapes}) failed: {str(error).rstrip('.')}. {remedy}.")
