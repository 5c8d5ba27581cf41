"""Runs a model on the CPU, and watches the input of each layer that can be quantised."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpurt.build.assemble import make_plan
from gpurt.build.lower import lower
from gpurt.build.settings import Settings
from gpurt.device import is_device_array
from gpurt.frontends import Imported
from gpurt.graph.facts import Operation
from gpurt.passes.precision.quantize import quantizable_layers
from gpurt.plan.steps import HostStep, Plan
from gpurt.runtime.inputs import host_array
from gpurt.runtime.interpreter import Interpreter
from gpurt.runtime.transfers import to_numpy
from gpurt.support.calibration_table import Calibration, LayerRange
from gpurt.support.errors import Error
from gpurt.tools.calibration.histogram import Histogram

METHODS = ("minmax", "percentile", "entropy")


class _Means:
    """Of each channel. Layers that share weights may use them along different axes, and then there are none."""

    def __init__(self) -> None:
        self._totals: dict[int, np.ndarray] = {}  # By the number of channels.
        self._count = 0

    def add(self, x: np.ndarray, axis: int) -> None:
        totals = x.sum(tuple(each for each in range(x.ndim) if each != axis % x.ndim), np.float64)
        self._totals[totals.size] = self._totals.get(totals.size, 0) + totals
        self._count += x.size // totals.size

    def values(self) -> tuple[float, ...]:
        totals, *others = self._totals.values()
        return () if others else tuple(float(f"{total / self._count:.4g}") for total in totals)


class Observer:
    """It keeps no tensor once its layer has run. Any number of threads may give it samples."""

    def __init__(self, model: Imported, method: str, percentile: float) -> None:
        if method not in METHODS:
            raise Error(f"Expected method to be {' or '.join(map(repr, METHODS))}, but found {method!r}.")
        if not isinstance(percentile, int | float | np.integer | np.floating) or not 50 <= percentile <= 100:
            raise Error(f"Expected a percentile from 50 to 100, such as 99.99, but found {percentile!r}.")
        self._method, self._percentile = method, float(percentile)
        lowered = lower(model, Settings(backend="calibrator"))
        self._specs, self._signature = lowered.inputs, lowered.signature()
        layers = dict(quantizable_layers(lowered.graph))
        self._names = {node: weights.name for node, weights in layers.items()}
        self.checksums = {weights.name: weights.checksum() for weights in layers.values()}
        self._histograms = {name: Histogram(counts=method != "minmax") for name in self.checksums}
        self._means = {name: _Means() for name in self.checksums}
        self._interpreter = Interpreter(self._watched(make_plan(lowered)))
        self._lock = threading.Lock()
        self.samples = 0

    def _watched(self, plan: Plan) -> Plan:
        for index, step in enumerate(plan.steps):
            assert isinstance(step, HostStep)
            for body in step.bodies.values():
                self._watched(body.plan)
            if step.node in self._names:
                plan.steps[index] = replace(step, bind=partial(self._bind, step))
        return plan

    def _bind(self, step: HostStep, bodies: Any) -> Callable[..., tuple[Any, ...]]:
        function, name = step.bind(bodies), self._names[step.node]
        histogram, means = self._histograms[name], self._means[name]
        axis = 1 if step.node.op_type == "Conv" else 0 if Operation(step.node).attribute("transA") else -1

        def watch(x: Any, *others: Any) -> tuple[Any, ...]:
            if not histogram.add(x):
                raise Error(f"The input of the layer {step.node.name!r} holds NaN or infinity. Leave that sample out.")
            results = function(x, *others)  # It refuses a wrong number of channels.
            means.add(x, axis)
            return results

        return watch

    def observe(self, sample: Any) -> None:
        """A sample is a dict of inputs by name, a tuple or list of them by position, or the only one."""
        if isinstance(sample, Mapping):
            values = self._signature.arrange((), sample)
        else:
            is_several = isinstance(sample, tuple) or (isinstance(sample, list) and self._are_inputs(sample))
            values = self._signature.arrange(sample if is_several else [sample], {})
        arrays = [
            host_array(spec, to_numpy(value) if is_device_array(value) else value)
            for spec, value in zip(self._specs, values, strict=True)
        ]
        self._signature.check_shapes([getattr(array, "shape", None) for array in arrays])
        with self._lock:
            self._interpreter.run(arrays, {}, None)
            self.samples += 1

    def _are_inputs(self, items: list[Any]) -> bool:
        if len(self._specs) != 1:
            return True
        spec = self._specs[0]
        return len(items) == 1 and spec.shape is not None and getattr(items[0], "ndim", None) == len(spec.shape)

    def table(self) -> Calibration | None:
        """It leaves out the layers that no sample reached, and is None if that is all of them."""
        layers = {
            name: LayerRange(
                *histogram.range(self._method, self._percentile), self.checksums[name], self._means[name].values()
            )
            for name, histogram in self._histograms.items()
            if not histogram.is_empty
        }
        return Calibration(self._method, self.samples, layers) if layers else None
