"""What a size costs on its first visit, on its second, and from then on."""

import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

import gpurt
from bench import ocr
from bench.agreement import disagreement
from gpurt.runtime import recordings
from gpurt.tools.profiling import timing

_VISITS = ("new", "second", "third", "seen")  # The third earns a size its own graph.
_CHECKED_SIZES = 2


def _distinct(count: int, *ranges: range) -> list[list[int]]:
    """Lists of one number from each range, in random order."""
    chosen = np.random.default_rng(0).choice(np.prod([len(each) for each in ranges]), count, replace=False)
    indices = zip(*np.unravel_index(chosen, [len(each) for each in ranges]), strict=True)
    return [[each[index] for each, index in zip(ranges, row, strict=True)] for row in indices]


def inputs_of(workload: str, count: int) -> list[list[np.ndarray]]:
    """A call's inputs by position, at each of `count` sizes."""
    if workload == "bert_base":
        from bench.networks import sentences  # It imports PyTorch.

        return [list(sentences(*size, 0).values()) for size in _distinct(count, range(1, 33), range(8, 513))]
    if workload == "ocr_rec":
        lines = ocr.pages("rec", (6, 3, 48, 1280))
        return [[lines[..., :width]] for (width,) in _distinct(count, range(64, 1281))]
    page, sides = ocr.pages("det", (1, 3, 1280, 1280)), range(320, 1281, 32)
    return [[page[..., :height, :width]] for height, width in _distinct(count, sides, sides)]


class Sweep:
    """The model must be newly loaded. With no profile, the first visits pay for the arena's growth too."""

    def __init__(self, workload: str, model: gpurt.Model, on_cpu: Callable[..., np.ndarray], count: int) -> None:
        self._model = model
        warm_up, *self._calls = inputs_of(workload, count + 1)
        self._call(warm_up)
        smallest = sorted(range(count), key=lambda index: self._calls[index][0].size)[:_CHECKED_SIZES]
        self._expected = {index: on_cpu(*self._calls[index]) for index in smallest}

    def visits(self) -> Iterator[tuple[str, float, float]]:
        """Each visit's name, median and 99th percentile."""
        for visit in _VISITS:
            times = []
            for index, inputs in enumerate(self._calls):
                milliseconds, result = self._call(inputs)
                times.append(milliseconds)
                if index in self._expected:
                    fault = disagreement(gpurt.to_numpy(result), self._expected[index], self._model.precision)
                    assert fault is None, f"at {inputs[0].shape}, {fault}"
            recordings.builder.submit(lambda: None).result()
            yield visit, *np.percentile(times, (50, 99)).tolist()

    def _call(self, inputs: Sequence[np.ndarray]) -> tuple[float, object]:
        named = {spec.name: array for spec, array in zip(self._model.inputs, inputs, strict=True)}
        with timing.resident(self._model, named) as work:
            start = time.perf_counter()
            (result,) = work.call().values()
            work.synchronize()
            return (time.perf_counter() - start) * 1e3, result
