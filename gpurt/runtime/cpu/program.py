"""A stretch at one size, as the NumPy calls that compute it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpurt.runtime.blas_threads import limit_blas, unlimit_blas
from gpurt.runtime.cpu.helpers import HELPERS, Lane
from gpurt.runtime.stopping import stop_if_asked


@dataclass(slots=True)
class Stage:
    """Its lanes are independent of each other."""

    lanes: list[Lane]
    needs_blas_threads: bool = False


class Runner:
    """Runs one call's stages. From the first with several lanes BLAS gets one thread, or it would crowd the helpers."""

    def __init__(self) -> None:
        self.has_helpers = False

    def run(self, stage: Stage) -> None:
        stop_if_asked()
        if len(stage.lanes) > 1:
            self.take_over()
            HELPERS.run(stage.lanes)
            return
        if stage.needs_blas_threads:
            self.close()
        for function, arguments in stage.lanes[0]:
            function(*arguments)

    def take_over(self) -> None:
        if not self.has_helpers:
            limit_blas(1)
            self.has_helpers = True

    def close(self) -> None:
        if self.has_helpers:
            self.has_helpers = False
            unlimit_blas(1)


@dataclass
class Program:
    inputs: list[np.ndarray]
    stages: list[Stage]
    outputs: list[np.ndarray]
    nbytes: int  # About what it holds beside the arena.

    def run(self, inputs: Sequence[np.ndarray], runner: Runner) -> list[np.ndarray]:
        for place, array in zip(self.inputs, inputs, strict=True):
            place[...] = array
        for stage in self.stages:
            runner.run(stage)
        return [array.copy() for array in self.outputs]
