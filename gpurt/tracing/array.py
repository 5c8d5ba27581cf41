"""The stand-in for an array in a traced function. Other modules give it NumPy's ufuncs and functions."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import onnx_ir as ir
from numpy.lib.mixins import NDArrayOperatorsMixin

from gpurt.device import is_device_array
from gpurt.graph.dims import Dim
from gpurt.graph.edit import new_constant
from gpurt.graph.facts import INT64, facts
from gpurt.runtime.inputs import has_masked_items
from gpurt.runtime.transfers import to_numpy
from gpurt.support.errors import MissingAttributeError
from gpurt.tracing.trace import Trace, refusal

if TYPE_CHECKING:
    from gpurt.model import Model

Function = TypeVar("Function", bound=Callable[..., Any])
UNTRACEABLE_KINDS = "OSUTcmM"  # Objects, text, complex numbers and times.
UFUNCS: dict[np.ufunc, Callable[..., Traced]] = {}
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
_METHODS = frozenset(
    "all any argmax argmin clip cumsum dot max mean min prod ravel round squeeze std sum swapaxes take var".split()  # noqa: SIM905
)


class Traced(NDArrayOperatorsMixin):
    """`is_weak` marks a size, or arithmetic on sizes, which promotes as a Python number does."""

    __array_priority__ = 1000

    def __init__(self, trace: Trace, value: ir.Value, *, is_weak: bool = False) -> None:
        self.trace, self.value, self.is_weak = trace, value, is_weak
        self.is_shared = False  # In NumPy it would share memory with an argument or with another array.

    @property
    def dims(self) -> tuple[Dim, ...]:
        if (shape := facts(self.value).shape) is None:
            raise refusal("the rank of this array depends on its data", "Reshape it first")
        return shape

    @property
    def dtype(self) -> np.dtype:
        if (dtype := facts(self.value).dtype) is None:
            raise refusal("this value is not a tensor", "Return it, and use it outside the function")
        return dtype

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def shape(self) -> tuple[Any, ...]:
        """An open size is a traced number."""
        return tuple(size if isinstance(size, int) else self._size_of(axis) for axis, size in enumerate(self.dims))

    def _size_of(self, axis: int) -> Traced:
        size = emit("Squeeze", emit("Shape", self, start=axis, end=axis + 1), np.array([0]))
        size.is_weak = True
        return size

    @property
    def size(self) -> Any:
        return functools.reduce(operator.mul, self.shape, 1)

    @property
    def T(self) -> Traced:
        return FUNCTIONS[np.transpose](self)

    @property
    def mT(self) -> Traced:
        return FUNCTIONS[np.swapaxes](self, -1, -2)

    def astype(self, dtype: Any, *, copy: bool = True) -> Traced:
        return cast(self.copy(), np.dtype(dtype))

    def copy(self) -> Traced:
        return Traced(self.trace, self.value)

    def reshape(self, *shape: Any) -> Traced:
        return FUNCTIONS[np.reshape](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Traced:
        return FUNCTIONS[np.transpose](self, axes[0] if len(axes) == 1 and self.ndim != 1 else axes or None)

    def flatten(self) -> Traced:
        return self.copy().reshape(-1).copy()

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return functools.partial(getattr(np, name), self)
        if name.startswith("_"):
            raise AttributeError(name)
        raise MissingAttributeError(
            *refusal(f"`.{name}` cannot be traced", "Use it outside the compiled function").args
        )

    def __getitem__(self, key: Any) -> Traced:
        return FUNCTIONS[operator.getitem](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise refusal("assigning to elements cannot be traced", "Build a new array with np.where or np.concatenate")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Traced:
        if ufunc not in UFUNCS or method != "__call__" or options:
            form = "".join([f".{method}" * (method != "__call__"), *(f" with {name}=" for name in options)])
            raise refusal(
                f"np.{ufunc.__name__}{form} cannot be traced", "Spell it with others, or as a gpurt.custom_op"
            )
        result = UFUNCS[ufunc](*inputs)
        return result if out is None else _assign(out[0], result)

    def __array_function__(self, function: Callable[..., Any], _: Any, arguments: Any, named: Any) -> Any:
        if function not in FUNCTIONS:
            raise refusal(f"np.{function.__name__} cannot be traced", "Spell it with others, or as a gpurt.custom_op")
        try:
            inspect.signature(FUNCTIONS[function]).bind(*arguments, **named)
        except TypeError as error:
            raise refusal(f"np.{function.__name__} cannot be traced like this: {error}", "Leave that out") from None
        return FUNCTIONS[function](*arguments, **named)

    def _needs_value(self, *_: Any, **__: Any) -> Any:
        if self.is_weak:
            raise refusal(
                "an open size has no value while the function is traced",
                "Use it in arithmetic, shapes and slices, or pass the number as an argument",
            )
        raise refusal(
            "an array has no value while the function is traced, so Python cannot branch on it or convert it",
            "Use np.where, or do this outside the compiled function",
        )

    __bool__ = __int__ = __float__ = __complex__ = __index__ = __array__ = item = tolist = _needs_value

    def __len__(self) -> int:
        if not self.dims or not isinstance(self.dims[0], int):
            raise refusal("len() and iteration need a first axis of fixed size", "Use x.shape[0], and index the array")
        return self.dims[0]

    def __iter__(self) -> Iterator[Traced]:
        return iter([self[index] for index in range(len(self))])

    def __repr__(self) -> str:
        return f"<traced {facts(self.value).dtype} {list(facts(self.value).shape or ())}>"

    def _trace_model(self, model: Model, inputs: Sequence[Any]) -> list[Traced]:
        if model._lowered is None:
            raise refusal("a model that ONNX Runtime runs cannot be traced", 'Load it with backend="native"')
        values = []
        for spec, each in zip(model.inputs, inputs, strict=True):
            x = lift(self.trace, each)
            if spec.dtype is None or (spec.shape is not None and x.ndim != len(spec.shape)):
                raise refusal(f"the model takes {spec}, but was given {x}", "Add or remove axes to match")
            may_overflow = x.dtype.kind in "iu" and spec.dtype == np.float16
            if not np.can_cast(x.dtype, spec.dtype) and (spec.dtype.kind != "f" or may_overflow):
                raise refusal(f"the model takes {spec}, but was given {x.dtype}", "Convert it with astype")
            values.append(cast(x, spec.dtype).value)
        self.trace.gpu = self.trace.gpu or model._gpu
        return [Traced(self.trace, value) for value in self.trace.inline(model._lowered.graph, values)]


def _assign(target: Any, result: Traced) -> Traced:
    """As `+=` does."""
    if isinstance(target, Traced) and target.is_weak:  # A Python number would be replaced, not changed.
        return result
    if not isinstance(target, Traced) or target.is_shared:
        raise refusal(
            "writing into an argument, a view or a NumPy array cannot be traced", "Write x = x + y, not x += y"
        )
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise refusal(f"{result.dtype} cannot be written into {target.dtype}", "Convert one of them with astype")
    target.value = emit("Reshape", cast(result, target.dtype), emit("Shape", target), allowzero=1).value
    return target


def implements(*functions: Callable[..., Any]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(functions, function))
        return function

    return register


def trace_of(*items: Any) -> Trace | None:
    """That of the first traced array, however deep in lists and tuples."""
    for item in items:
        found = item.trace if isinstance(item, Traced) else trace_of(*item) if isinstance(item, list | tuple) else None
        if found is not None:
            return found
    return None


def lift(trace: Trace, item: Any, dtype: np.dtype | None = None) -> Traced:
    """Anything but a traced array becomes a constant, with the values that it has now."""
    if isinstance(item, Traced):
        if item.trace is not trace or not trace.is_open:
            raise refusal("this array was kept from another trace", "Pass arrays in as arguments, and return them")
        return item if dtype is None else cast(_within_range(item, dtype), dtype)
    if trace_of(item) is not None:
        return lift(trace, FUNCTIONS[np.stack](item), dtype)
    if has_masked_items(item):
        raise refusal("an array with masked items cannot be traced", "Give them a value with its filled() method")
    try:
        with np.errstate(over="ignore"):
            array = np.array(to_numpy(item) if is_device_array(item) else item, dtype)
        if array.dtype.kind in UNTRACEABLE_KINDS:
            raise TypeError(f"its type is {array.dtype}")
        return Traced(trace, new_constant(array.astype(array.dtype.newbyteorder("="), copy=False)))
    except (TypeError, ValueError, OverflowError) as error:
        raise refusal(
            f"this {type(item).__name__} cannot be an array here: {error}", "Use real numbers that fit"
        ) from None


def _within_range(size: Traced, dtype: np.dtype) -> Traced:
    """NumPy refuses a Python integer that an array's type cannot hold. For a size, a reshape fails in such a call."""
    if not size.is_weak or size.dtype != INT64 or dtype.kind not in "iu" or dtype == INT64:
        return size
    limits = np.iinfo(dtype)
    low, high = np.array(limits.min, INT64), np.array(min(limits.max, np.iinfo(INT64).max), INT64)
    is_within = emit("Equal", emit("Min", emit("Max", size, low), high), size)
    checked = emit("Reshape", size, as_sizes(size.trace, cast(is_within, INT64)), allowzero=1)
    node = checked.value.producer()
    assert node is not None
    node.name = f"{node.name}: a size must fit {dtype}, or the array beside it needs astype"
    return emit("Squeeze", checked, np.array([0]))


def emit_all(op_type: str, count: int, /, *inputs: Any, **attributes: Any) -> list[Traced]:
    trace = trace_of(*inputs)
    assert trace is not None
    values = [None if each is None else lift(trace, each).value for each in inputs]
    return [Traced(trace, value) for value in trace.add(op_type, values, count, **attributes)]


def emit(op_type: str, /, *inputs: Any, **attributes: Any) -> Traced:
    return emit_all(op_type, 1, *inputs, **attributes)[0]


def cast(x: Traced, dtype: np.dtype) -> Traced:
    if x.dtype == dtype:
        return x
    try:
        if dtype.kind in UNTRACEABLE_KINDS:
            raise TypeError
        return emit("Cast", x, to=int(ir.DataType.from_numpy(dtype)))
    except TypeError:
        raise refusal(f"{dtype} cannot be traced", "Use real numbers or booleans") from None


def view_of(source: Traced, result: Traced) -> Traced:
    result = result.copy()
    source.is_shared = result.is_shared = True
    return result


def as_python(item: Any) -> Any:
    """For a count, an axis or a list of them. NumPy's numbers would bring their own type into the arithmetic."""
    return item.tolist() if isinstance(item, np.generic | np.ndarray) else item


def as_sizes(trace: Trace, sizes: Any) -> Traced:
    """One int64 vector, from whole numbers and traced ones."""
    parts, sizes = [], as_python(sizes)
    for size in sizes if isinstance(sizes, list | tuple) else [sizes]:
        part = lift(trace, size)
        if part.dtype.kind not in "iu" or part.ndim:
            raise refusal(f"sizes must be whole numbers, but one is {size!r}", "Use // to divide sizes")
        parts.append(emit("Unsqueeze", cast(part, INT64), np.array([0])))
    return emit("Concat", *parts, axis=0) if parts else lift(trace, np.zeros(0, INT64))


def axis_of(axis: Any, rank: int) -> int:
    if not isinstance(axis := as_python(axis), int) or not -rank <= axis < rank:
        raise refusal(f"axis {axis!r} is out of range for rank {rank}", "Check the array's shape")
    return axis % rank


def axes_of(axes: Any, rank: int) -> list[int]:
    axes = as_python(axes)
    found = [axis_of(axis, rank) for axis in (axes if isinstance(axes, list | tuple) else [axes])]
    if len(set(found)) < len(found):
        raise refusal(f"an axis is repeated in {axes}", "Name each once")
    return found
