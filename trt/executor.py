"""Sends each request to the plan with engines if they can take its size, and else to the all-native plan."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from gpurt.graph.dims import Dim, Symbol
from gpurt.graph.shapes.arithmetic import compile_dims
from gpurt.runtime.executors import Executor
from gpurt.support.errors import Error
from gpurt.trt.library import EngineError
from gpurt.trt.ranges import Box, open_axes
from gpurt.trt.report import BuildReport


class TensorRtExecutor:
    def __init__(
        self,
        graph: ir.Graph,
        boxes: Sequence[Box],
        conditions: Sequence[Dim],
        mixed: Executor | None,
        native: Executor,
        report: BuildReport,
        *,
        is_strict: bool,
    ) -> None:
        self._axes = [(graph.inputs.index(each), each.name, axis, symbol) for each, axis, symbol in open_axes(graph)]
        self._symbols = list(dict.fromkeys(symbol for *_, symbol in self._axes))
        self._conditions = compile_dims(self._symbols, conditions)
        self._boxes, self._mixed, self._native, self._is_strict = boxes, mixed, native, is_strict
        self.report = report
        self._said: dict[str, str] = {}
        self._last_fit: object = None

    def run(self, inputs: Sequence[Any], *, on_device: bool = False, in_place: bool = False) -> list[Any]:
        if self._boxes and self._fits(inputs) and self._mixed is not None and "failure" not in self._said:
            try:
                return self._mixed.run(inputs, on_device=on_device, in_place=in_place)
            except EngineError as error:
                self._warn_once("failure", f"Native kernels answer all requests from now on, because {error}.")
        return self._native.run(inputs, on_device=on_device, in_place=in_place)

    def shrink(self) -> int:
        return self._native.shrink() + (0 if self._mixed is None else self._mixed.shrink())

    def describe(self) -> Iterator[str]:
        yield from self.report.lines()
        if failure := self._said.get("failure"):
            yield failure
        elif self._mixed is not None:
            yield from ("", "Inside the profiles:")
            yield from (f"  {line}" for line in self._mixed.describe())
            if self._is_strict or not self._axes:
                return
            yield from ("", "Outside them:")
            yield from (f"  {line}" for line in self._native.describe())
            return
        yield ""
        yield from self._native.describe()

    def _fits(self, inputs: Sequence[Any]) -> bool:
        numbers = [inputs[position].shape[axis] for position, _, axis, _ in self._axes]
        if numbers == self._last_fit:
            return True
        sizes = {symbol: number for (*_, symbol), number in zip(self._axes, numbers, strict=True)}
        if not any(box.holds(sizes) for box in self._boxes):
            if self._is_strict:
                raise Error(f"{self._misfit(sizes)}. Widen the profile, or load without strict_shapes.")
            if self._mixed is not None and "outside" not in self._said:
                self._warn_once("outside", f"{self._misfit(sizes)}, so native kernels answer such sizes, not TensorRT.")
            return False
        # Native kernels take empty tensors, and say why if the model cannot run at a size.
        if not all(self._conditions(*[sizes[symbol] for symbol in self._symbols])):
            return False
        self._last_fit = numbers
        return True

    def _misfit(self, sizes: Mapping[Symbol, int]) -> str:
        """Goes by the profile that the fewest axes miss."""
        misses = [
            [
                f"Axis {axis} of the input {name!r} has size {sizes[symbol]}, outside the range {low} to {high}"
                for _, name, axis, symbol in self._axes
                for low, _, high in [box.limits[symbol]]
                if not low <= sizes[symbol] <= high
            ]
            for box in self._boxes
        ]
        return f"{min(misses, key=len)[0]} of {'its' if len(misses) == 1 else 'the nearest'} TensorRT profile"

    def _warn_once(self, kind: str, message: str) -> None:
        if self._said.setdefault(kind, message) is message:
            logging.getLogger("gpurt").warning("%s", message)
