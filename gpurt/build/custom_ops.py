"""Users' own ops. Each is entered in the tables of NumPy ops, shape rules, launchers and Paddle lowerings."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpurt.frontends.paddle.lowering.custom import add_lowering
from gpurt.graph.dims import Dim, Expression, at_most, maximum
from gpurt.graph.facts import Facts, Operation
from gpurt.graph.shape_rules import RULES
from gpurt.kernels_cuda.elementwise.custom import launch_statements
from gpurt.kernels_cuda.launch.launcher import launcher
from gpurt.numpy_ops.registry import replace_op
from gpurt.runtime.custom_calls import call_custom
from gpurt.support.errors import Error


@dataclass(frozen=True)
class Operand:
    """What a shape rule is told of an input. Open sizes are symbols, which take +, -, *, // and %."""

    shape: tuple[Dim, ...]
    dtype: np.dtype


class Definition:
    def __init__(self, name: str, function: Callable[..., Any], rule: Callable[..., Any] | None, cuda: str | None):
        self.name, self.op_type, self.function, self._rule, self._cuda = name, f"custom::{name}", function, rule, cuda
        self.signature = inspect.signature(function)
        parameters = self.signature.parameters.values()
        self.inputs = [
            each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        ]
        self.defaults = {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}
        if not self.inputs or len(self.inputs) + len(self.defaults) < len(parameters) or "outputs" in self.defaults:
            raise Error(
                f"The op {name!r} must take its arrays by position and its attributes after a *, with no *args, "
                f"no **kwargs and none called outputs, but its signature is {self.signature}."
            )

    def results(self, operands: Sequence[Operand | None], attributes: Mapping[str, Any]) -> list[Operand]:
        first = operands[0]
        assert first is not None
        if self._rule is None:
            return [first]
        try:
            found = self._rule(*operands, **self.defaults | dict(attributes))
            return [
                _as_result(each, first.dtype)
                for each in (found if isinstance(found, list) and _nests(found) else [found])
            ]
        except Exception as error:
            raise Error(
                f"The shape rule of {self.name!r} failed: {error}. It must give a shape, a (shape, dtype) pair or a "
                "list of those, and must not branch on an open size."
            ) from error

    def register(self) -> None:
        def checked(*arrays: Any, **attributes: Any) -> tuple[np.ndarray, ...]:
            """Kernels trust the rule, so the function is held to it."""
            results = call_custom(self.function, *arrays, **attributes)
            promised = self.results(
                [each if each is None else Operand(each.shape, each.dtype) for each in arrays], attributes
            )
            if (given := [Operand(each.shape, each.dtype) for each in results]) != promised:
                raise Error(f"The op {self.name!r} gave {given}, but its shape rule says {promised}. Make them agree.")
            return results

        checked.__signature__ = self.signature  # type: ignore[attr-defined]
        replace_op(self.op_type, checked)
        RULES[self.op_type] = self._infer
        launcher(self.op_type, declines=lambda _: None if self._cuda else "it was given no CUDA source")(
            lambda site: [launch_statements(site, self._cuda or "", self.inputs, self._attributes(site))]
        )
        add_lowering(self.name, self.op_type, self.signature, self._ranks_and_types)
        _DEFINITIONS[self.name] = self

    def _attributes(self, operation: Operation) -> dict[str, Any]:
        return {name: operation.attribute(name, default) for name, default in self.defaults.items()}

    def _infer(self, operation: Operation) -> list[Facts]:
        operands = [
            Operand(operation.shape(index), operation.dtype(index)) if operation.has(index) else None
            for index in range(len(operation.node.inputs))
        ]
        results = self.results(operands, self._attributes(operation))
        if len(results) != len(operation.node.outputs) and self._cuda:
            raise ValueError(f"it has {len(operation.node.outputs)} outputs, but its kernel writes {len(results)}")
        for size in (size for result in results for size in result.shape):
            operation.require(at_most(0, size), "output sizes that are not negative")
        return [Facts(result.dtype, tuple(maximum(size, 0) for size in result.shape)) for result in results]

    def _ranks_and_types(
        self, inputs: Sequence[tuple[tuple[Dim, ...], np.dtype] | None], attributes: Mapping[str, Any]
    ) -> list[tuple[int, np.dtype]]:
        results = self.results([each and Operand(*each) for each in inputs], attributes)
        return [(len(result.shape), result.dtype) for result in results]


_DEFINITIONS: dict[str, Definition] = {}


def _nests(found: Sequence[Any]) -> bool:
    return bool(found) and isinstance(found[0], tuple | list)


def _as_result(found: Any, usual_type: np.dtype) -> Operand:
    shape, dtype = found if _nests(found) else (found, usual_type)
    return Operand(tuple(size if isinstance(size, Expression) else size.__index__() for size in shape), np.dtype(dtype))


def definitions() -> dict[str, Definition]:
    """By the op type that their nodes have."""
    return {definition.op_type: definition for definition in _DEFINITIONS.values()}


def op_types() -> frozenset[str]:
    return frozenset(definitions())
