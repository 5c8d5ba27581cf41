"""An op is written once, on traced arrays. Called on real ones, it is compiled as a function of its own."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from gpurt.build.settings import Settings
from gpurt.compiled import Compiled
from gpurt.graph.facts import BFLOAT16, content
from gpurt.support.errors import Error
from gpurt.tracing import Traced
from gpurt.tracing.array import as_python, lift, trace_of
from gpurt.tracing.trace import refusal

Array: TypeAlias = Any  # NumPy's, CuPy's or another library's on a GPU, or a traced one.
Pair: TypeAlias = int | Sequence[int]
Arrays: TypeAlias = Sequence[Array] | None
Function = TypeVar("Function", bound=Callable[..., Any])


def op(function: Function) -> Function:
    signature = inspect.signature(function)
    array_names = [name for name, each in signature.parameters.items() if each.annotation in (Array, Array | None)]

    @functools.wraps(function)
    def traced(*arguments: Any, **named: Any) -> Any:
        try:
            bound = signature.bind(*arguments, **named)
        except TypeError as error:
            raise Error(f"{function.__name__} takes {', '.join(signature.parameters)}: {error}.") from None
        if (trace := trace_of(*bound.arguments.values())) is None:
            raise Error(f"{function.__name__} takes arrays, but was given none. Convert lists with np.asarray.")
        for name in array_names:
            if bound.arguments.get(name) is not None:
                bound.arguments[name] = lift(trace, bound.arguments[name])
        return function(*bound.args, **bound.kwargs)

    fixed = {
        name for name, each in signature.parameters.items() if each.annotation not in (Array, Array | None, Arrays)
    }
    compiled = Compiled(traced, None, Settings(), fixed)
    return cast(Function, functools.wraps(function)(lambda *arguments, **named: compiled(*arguments, **named)))


def floats(*arrays: Traced | None, rank: int | None = None) -> None:
    """Requires one floating-point type, and optionally the first array's rank."""
    given = [each for each in arrays if each is not None]
    types = {each.dtype for each in given}
    if len(types) > 1 or not (given[0].dtype.kind == "f" or given[0].dtype == BFLOAT16):
        raise refusal(
            f"expected arrays of one floating-point type, but found {sorted(map(str, types))}", "Convert them"
        )
    if rank is not None and given[0].ndim != rank:
        raise refusal(f"expected rank {rank}, but found {given[0]}", "Add or remove axes to match")


def fixed_shape(x: Traced, first_axis: int = 0) -> list[int]:
    """Sizes that kernels are compiled for."""
    return [x.trace.fix(size) for size in x.dims[first_axis:]]


def fixed_number(number: Any) -> int:
    """A whole number, or a size of an argument, that kernels are compiled for."""
    if isinstance(number, int):
        return number
    known = content(number.value) if isinstance(number, Traced) else None
    if known is None or known.ndim:
        raise refusal(f"expected a whole number or an array's size, but found {number!r}", "Give a Python int")
    return number.trace.fix(known.item())


def pair(value: Pair, name: str) -> list[int]:
    given = as_python(value)
    values = list(map(as_python, given)) if isinstance(given, list | tuple) else [given, given]
    if len(values) != 2 or not all(isinstance(each, int) and each >= 0 for each in values):
        raise refusal(f"expected {name} as one or two whole numbers, but found {value!r}", "Give Python ints")
    return values


def choice(value: Any, name: str, choices: Sequence[Any]) -> Any:
    if value not in choices:
        raise refusal(f"expected {name} to be one of {list(choices)}, but found {value!r}", "Choose one")
    return value
