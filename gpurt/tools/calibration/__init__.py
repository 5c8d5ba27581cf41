"""From sample inputs to the table that `precision="int8"` needs."""

import operator
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from gpurt.frontends import read_model
from gpurt.support.calibration_table import DEFAULT_METHOD, DEFAULT_PERCENTILE, Calibration
from gpurt.support.errors import Error
from gpurt.tools.calibration.observer import Observer


def calibrate(
    model: str | os.PathLike[str],
    samples: Iterable[Any],
    method: str = DEFAULT_METHOD,
    *,
    percentile: float = DEFAULT_PERCENTILE,
) -> Calibration:
    """Runs a model on the CPU, and gives the range of each layer's input, for `load(precision="int8")`.

    Args:
        model: What `load` takes as its path.
        samples: Read once, one at a time. Each is what a call takes: an array, a tuple of them, or a dict by name.
        method: "minmax" keeps every value, "percentile" drops the largest, and "entropy" loses least information.
        percentile: The share of values that the method "percentile" keeps, in per cent.
    """
    if not isinstance(model, str | os.PathLike):
        raise Error(f"Expected the model's path, but found {type(model).__name__}. Pass what gpurt.load is given.")
    if isinstance(samples, str | bytes | Mapping) or not isinstance(samples, Iterable):
        raise Error(f"Expected an iterable of samples, but found {type(samples).__name__}. Put one sample in a list.")
    observer = Observer(read_model(model), method, percentile)
    if not observer.checksums:
        raise Error(
            "No layer of this model can be quantised. That takes a convolution or a matrix product with constant "
            'float32 weights, over more than 8 channels, that is not quantised yet. Use precision="fp16".'
        )
    is_piped = sys.stderr is None or not sys.stderr.isatty()
    columns = ("Calibrating", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=is_piped) as progress:
        task = progress.add_task("", total=operator.length_hint(samples) or None)
        for number, sample in enumerate(samples, 1):
            try:
                observer.observe(sample)
            except Error as error:
                raise Error(f"Calibration sample {number}: {error}") from error
            progress.advance(task)
    if (table := observer.table()) is None:
        raise Error(f"Calibration found no values in {observer.samples} samples. Give typical inputs, not empty ones.")
    return table
