"""`gpurt.compile` and `gpurt.custom_op`."""

import functools
import inspect
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, overload

import numpy as np
import onnx_ir as ir

from gpurt.build.custom_ops import Definition, Operand
from gpurt.build.loading import build
from gpurt.build.settings import Settings, Shapes, choose_settings
from gpurt.device import Device, is_device_array
from gpurt.device.choosing import find_device
from gpurt.frontends import Imported
from gpurt.graph.copying import as_model, copy_graph
from gpurt.graph.shapes.declared import DeclaredSizes
from gpurt.graph.shapes.inference import OPSET
from gpurt.kernels_cuda.launch.site import Storage
from gpurt.model import Model
from gpurt.runtime.inputs import host_view
from gpurt.runtime.transfers import device_of
from gpurt.support.errors import Error
from gpurt.tracing import Trace, Traced
from gpurt.tracing.arguments import is_array, put_together, take_apart
from gpurt.tracing.array import UNTRACEABLE_KINDS, as_python, emit_all, lift, trace_of

MOST_TRACES = 64  # For each function. The one used longest ago goes first.
Axis = tuple[int, int]  # An input, and one of its axes.


@dataclass(eq=False)
class _Program:
    """One trace, and the models built from it. Each model counts on some of the inputs' sizes being equal."""

    key: Hashable
    trace: Trace
    results: Hashable
    models: list[tuple[list[tuple[Axis, Axis]], Model]] = field(default_factory=list)
    storage: Storage = field(default_factory=Storage)  # Its weights, on its one GPU. They go when it does.


def _without_numpy(item: Any) -> Any:
    return type(item)(map(_without_numpy, item)) if type(item) in (list, tuple) else as_python(item)


class Compiled:
    """A function that `gpurt.compile` made. Any number of threads may call it at once."""

    def __init__(
        self, function: Callable[..., Any], device: str | None, settings: Settings, fixed: Collection[str] = ()
    ) -> None:
        """Not for users: its arguments may change."""
        functools.update_wrapper(self, function)
        self._function, self._device, self._settings = function, device, settings
        self._fixed = fixed  # The parameters that are never arrays, so that a NumPy scalar there is not traced.
        self._programs: tuple[_Program, ...] = ()
        self._lock = threading.RLock()
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # A ufunc may have none.
            parameters = []
        self._names = [
            each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        ]

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Gives what the function would."""
        arguments, named = self._settled(arguments, named)
        outline, arrays = self._take_apart(arguments, named)
        if trace_of(*arrays.values()) is not None:
            return self._function(*arguments, **named)
        program, model = self._find(outline, arrays)
        return put_together(program.results, iter(model._run(list(arrays.values()))))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def trace(self, /, *arguments: Any, **named: Any) -> Model:
        """The model that runs for such arguments. It takes only their arrays, and gives the results' arrays."""
        return self._find(*self._take_apart(*self._settled(arguments, named)))[1]

    def _settled(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if not self._fixed:
            return arguments, named

        def settle(name: str, item: Any) -> Any:
            return _without_numpy(item) if name in self._fixed else item

        by_position = (*map(settle, self._names, arguments), *arguments[len(self._names) :])
        return by_position, {name: settle(name, each) for name, each in named.items()}

    def _take_apart(self, arguments: Sequence[Any], named: dict[str, Any]) -> tuple[Hashable, dict[str, Any]]:
        arrays: dict[str, Any] = {}
        names = [*self._names, *(f"args[{index}]" for index in range(len(arguments) - len(self._names)))]
        by_position = tuple([take_apart(each, name, arrays) for name, each in zip(names, arguments, strict=False)])
        return (by_position, tuple([(name, take_apart(each, name, arrays)) for name, each in named.items()])), arrays

    def _find(self, outline: Hashable, arrays: dict[str, Any]) -> tuple[_Program, Model]:
        gpu, views = None, []
        for name, array in arrays.items():
            if type(array) is not np.ndarray and is_device_array(array):
                gpu = gpu or device_of(array)
                if not gpu.arrays.owns(array):
                    with gpu.activate():
                        array = gpu.arrays.borrow(array)
            else:
                array = host_view(array, name)
            views.append(array)
        shapes = [each.shape for each in views]
        key = (outline, gpu, [(each.dtype.newbyteorder("="), each.ndim) for each in views])
        with self._lock:
            for program in self._programs:
                if program.key == key and all(shapes[i][axis] == n for (i, axis), n in program.trace.fixed.items()):
                    break
            else:
                program = self._trace(key, outline, dict(zip(arrays, views, strict=True)))
            if not self._programs or program is not self._programs[0]:
                self._programs = (program, *(each for each in self._programs if each is not program))[:MOST_TRACES]
            for pairs, model in program.models:
                if all(shapes[i][a] == shapes[j][b] for (i, a), (j, b) in pairs):
                    return program, model
            return program, self._build(program, shapes, gpu)

    def _trace(self, key: Any, outline: Any, arrays: dict[str, Any]) -> _Program:
        trace, inputs = Trace(), []
        for name, array in arrays.items():
            if array.dtype.kind in UNTRACEABLE_KINDS:
                raise Error(
                    f"The argument {name} has the type {array.dtype}, which cannot be traced. Use real numbers."
                )
            inputs.append(Traced(trace, trace.add_input(name, array.shape, array.dtype.newbyteorder("="))))
            inputs[-1].is_shared = True
        stand_ins, results = iter(inputs), dict[str, Any]()
        try:
            arguments = [put_together(each, stand_ins) for each in outline[0]]
            named = {name: put_together(each, stand_ins) for name, each in outline[1]}
            returned = take_apart(self._function(*arguments, **named), "output", results)
            for name, result in results.items():
                (value,) = trace.add("Identity", [lift(trace, result).value])
                value.name = name
                trace.graph.outputs.append(value)
        finally:
            trace.is_open = False
        if not results:
            raise Error(f"{getattr(self, '__name__', 'The function')} returned no array. Return what it computes.")
        return _Program(key, trace, returned)

    def _build(self, program: _Program, shapes: Sequence[tuple[int, ...]], gpu: Device | None) -> Model:
        """Sizes that broadcasting would pair up, and that are equal now, are taken as one, which fuses best."""
        trace, graph = program.trace, copy_graph(program.trace.graph)
        firsts: dict[tuple[int, int], Axis] = {}
        pairs = []
        for index, (value, shape) in enumerate(zip(graph.inputs, shapes, strict=True)):
            sizes: list[int | str] = []
            for axis, size in enumerate(shape):
                if (index, axis) in trace.fixed:
                    sizes.append(size)
                    continue
                first = firsts.setdefault((axis - len(shape), size if size > 1 else -1 - index), (index, axis))
                sizes.append(f"size{first[0]}_{first[1]}")
                pairs += [(first, (index, axis))] * (first != (index, axis))
            value.shape = ir.Shape(sizes)
        gpu = (gpu or trace.gpu) if self._device is None else find_device(self._device)
        traced = Imported(as_model(graph, trace.graph.meta[OPSET]), DeclaredSizes.EXACT)
        model = Model(build(traced, replace(self._settings, device=gpu), program.storage))
        program.models.append((pairs, model))
        return model


@overload
def compile(function: Callable[..., Any], /, **settings: Any) -> Compiled: ...
@overload
def compile(**settings: Any) -> Callable[[Callable[..., Any]], Compiled]: ...


def compile(  # type: ignore[misc]
    function: Callable[..., Any] | None = None,
    /,
    *,
    device: str | None = None,
    precision: str = "fp32",
    backend: str = "native",
    shapes: Shapes | None = None,
) -> Any:
    """Traces a function of arrays into one graph, at its first call. Use it as a decorator, with or without options.

    The options are those of `gpurt.load`, and `shapes` goes by the names of the function's parameters. By default
    it runs where its arguments are, or else where the models that it calls are.
    """
    settings = choose_settings("cpu", precision, backend, shapes)  # The first call decides the device.
    if backend == "onnxruntime":
        raise Error('A compiled function runs with backend="native" or "tensorrt", but not in ONNX Runtime.')
    if function is None:
        return lambda function: Compiled(function, device, settings)
    if not callable(function):
        raise Error(f"gpurt.compile takes a function, but was given a {type(function).__name__}. Pass options by name.")
    return Compiled(function, device, settings)


def custom_op(
    name: str | None = None, *, shape: Callable[..., Any] | None = None, cuda: str | None = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes an op of a NumPy function, which takes arrays by position and attributes by keyword.

    Args:
        name: The op's type in models that have it, optionally as "domain::Type". By default, the function's name.
        shape: Called as the function is, with a `shape` and a `dtype` for each array. It gives the output's shape, a
            (shape, dtype) pair, or a list of those. By default the output is like the first input.
        cuda: Statements that run once for each element `i` of the first output. Without them, NumPy runs the op.
    """
    if name is not None and not isinstance(name, str):
        raise Error("gpurt.custom_op takes a name, not the function. Write @gpurt.custom_op().")

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        definition = Definition(name or function.__name__, function, shape, cuda)
        definition.register()

        def traced(*arrays: Any, **attributes: Any) -> Any:
            try:
                definition.signature.bind(*arrays, **attributes)
            except TypeError as error:
                raise Error(f"The op {definition.name!r} takes {definition.signature}: {error}.") from None
            trace = trace_of(*arrays)
            if trace is None or not is_array(arrays[0]):
                raise Error(f"The op {definition.name!r} takes arrays by position, but its first is not one.")
            inputs = [each if each is None else lift(trace, each) for each in arrays]
            operands = [each if each is None else Operand(each.dims, each.dtype) for each in inputs]
            outputs = emit_all(definition.op_type, len(definition.results(operands, attributes)), *inputs, **attributes)
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        compiled = Compiled(functools.wraps(function)(traced), None, Settings(), definition.defaults)
        return functools.update_wrapper(compiled, function)

    return register
