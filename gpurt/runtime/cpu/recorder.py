"""Runs a stretch's ops at one size, and notes their NumPy calls so that later calls need only repeat them."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from gpurt.graph.facts import FLOAT32
from gpurt.runtime.cpu.arena import Arena, Block
from gpurt.runtime.cpu.chains import Chain
from gpurt.runtime.cpu.helpers import Lane
from gpurt.runtime.cpu.ops import KERNELS, Op
from gpurt.runtime.cpu.program import Runner, Stage
from gpurt.runtime.stopping import stop_if_asked

# In nanoseconds of one core. Waking a helper takes tens of microseconds, and ends BLAS's own threading for the call.
_LEAST_FIRST_SHARED = 1_000_000
_LEAST_LANE = 35_000
_LEAST_FOR_BLAS_THREADS = 1 << 14  # Elements of an input.
_CALLS_PER_STAGE = 32  # A call can be stopped between stages.
_BYTES_PER_CALL = 400
_USE_BLAS = frozenset(("Attention", "Conv", "ConvInteger", "ConvTranspose", "Gemm", "MatMul", "MatMulInteger"))


class Recorder:
    """What a kernel is given. Every call that it hands over is also made, at the latest when another needs it."""

    def __init__(
        self, values: list[Any], results: Collection[int], arena: Arena, runner: Runner, threads: int, keeps: bool
    ) -> None:
        """Unless it `keeps` the calls, the `results` get memory of their own, which saves copying them out."""
        self.values, self.stages = values, list[Stage]()
        self.held_bytes = self.written_bytes = 0
        self._results, self._arena, self._runner, self._threads, self._keeps = results, arena, runner, threads, keeps
        self._blocks: list[Block | None] = [None] * len(values)
        self._own: set[Block] = set()
        self._scratch: list[Block] = []
        self._freed: list[Block] = []  # The chain that is waiting may still read them.
        self._chain: Chain | None = None
        self.op: Op

    def run(self, ops: Sequence[Op]) -> None:
        values, blocks = self.values, self._blocks
        for op in ops:
            self.op = op
            op.record(self, [values[slot] for slot in op.reads])
            for slot in op.dying:
                values[slot] = None
                if (block := blocks[slot]) is not None:
                    block.holders -= 1
                    if not block.holders and block.length:
                        self._freed.append(block)
            if self._scratch:
                self._freed += self._scratch
                self._scratch = []
            if self._freed and self._chain is None:
                self._release()
        self._flush()

    def admit(self, slot: int, is_settled: bool) -> np.ndarray:
        """Moves an input to an address that later calls can copy theirs to."""
        given = self.values[slot]
        # What is computed from a settled input may be a view of it, which no block accounts for.
        array, block = (np.empty_like(given), None) if is_settled else self._arena.take(given.shape, given.dtype)
        array[...] = given
        self._hold(slot, array, block)
        return array

    def result(self, slot: int) -> np.ndarray:
        array = self.values[slot]
        return array if self._blocks[slot] in self._own and array.flags.c_contiguous else array.copy()

    # The ways to record an op.

    def settle(self, inputs: list[Any]) -> None:
        """Its results follow from sizes alone."""
        for slot, array in zip(self.op.writes, self.op.function(*inputs), strict=True):
            self.values[slot] = array
            self.held_bytes += array.nbytes

    def view(self, inputs: list[Any]) -> None:
        """Its results are views of its first input."""
        self.alias(*self.op.function(*inputs))

    def compute(self, inputs: list[Any]) -> None:
        kernel = KERNELS.get(self.op.op_type)
        if kernel is not None and inputs[0].size and kernel(self, *inputs):
            return
        self._flush()
        needs_blas_threads = self.op.op_type in _USE_BLAS and inputs[0].size >= _LEAST_FOR_BLAS_THREADS
        if needs_blas_threads:
            self._runner.close()
        results = self.op.function(*inputs)
        outputs = [self.output(each.shape, each.dtype, index) for index, each in enumerate(results)]
        _store(outputs, results)
        self._note(Stage([[(_run_op, (self.op.function, inputs, outputs))]], needs_blas_threads))

    # What kernels call.

    def output(
        self, shape: tuple[int, ...], dtype: np.dtype = FLOAT32, index: int = 0, axes: Sequence[int] = ()
    ) -> np.ndarray:
        """With `axes`, it is a dense array of that shape, transposed."""
        slot = self.op.writes[index]
        if not self._keeps and slot in self._results:
            array, block = np.empty(shape, dtype), Block()
            self._own.add(block)
        else:
            array, block = self._arena.take(shape, dtype)
        array = array.transpose(axes) if axes else array
        self._hold(slot, array, block)
        self.written_bytes += array.nbytes
        return array

    def output_over(self, shape: tuple[int, ...]) -> np.ndarray:
        """A float32 output, in the place of an input of that shape if nothing else needs that one."""
        for slot in self.op.reads:
            array, block = self.values[slot], self._blocks[slot]
            is_spare = block is not None and block.holders == 1 and slot in self.op.dying
            fits = is_spare and array.shape == shape and array.dtype == FLOAT32 and array.flags.carray
            if fits and (self._keeps or self.op.writes[0] not in self._results):
                self._hold(self.op.writes[0], array, block)
                self.written_bytes += array.nbytes
                return array
        return self.output(shape)

    def alias(self, *views: np.ndarray) -> None:
        block = self._blocks[self.op.reads[0]]
        for slot, view in zip(self.op.writes, views, strict=True):
            self._hold(slot, view, block)

    def scratch(self, *shape: int) -> np.ndarray:
        """Float32 memory for the length of this op."""
        array, block = self._arena.take(shape, FLOAT32)
        self._scratch.append(block)
        return array

    def dense(self, x: np.ndarray) -> np.ndarray:
        if x.flags.c_contiguous:
            return x
        copy = self.scratch(*x.shape)
        self.call(np.copyto, copy, x)
        return copy

    def call(self, function: Callable[..., object], *arguments: Any) -> None:
        if self._chain is not None:
            self._flush()
        function(*arguments)
        if self._keeps:
            self._note(Stage([[(function, arguments)]]))

    def count_lanes(self, nanoseconds: float, most: int) -> int:
        """How many threads should share that much work."""
        if self._threads == 1 or (nanoseconds < _LEAST_FIRST_SHARED and not self._runner.has_helpers):
            return 1
        return max(1, min(self._threads, most, int(nanoseconds // _LEAST_LANE)))

    def count_gemm_lanes(self, nanoseconds: float, most: int, *, suits_blas: bool) -> int:
        """BLAS's threads spin long after their last work, and would slow the helpers. So a call uses only one kind."""
        if self._threads == 1 or (suits_blas and not self._runner.has_helpers):
            return 1
        if not self._runner.has_helpers:
            self.share([[], []])  # From this stage on, in a replay too, BLAS has one thread.
        return self.count_lanes(nanoseconds, most)

    def share(self, lanes: list[Lane]) -> None:
        """Makes calls in lanes that are independent of each other."""
        self._flush()
        stage = Stage(lanes)
        self._runner.run(stage)
        self._note(stage)

    def map(self, formula: Callable[..., object], operands: Sequence[np.ndarray], out: np.ndarray, cost: float) -> None:
        """`formula(*operands, out)`, element by element, at `cost` nanoseconds each, once the op has its output."""
        if not Chain.suits(out):
            self.call(formula, *operands, out)
            return
        slots = (*self.op.reads, self.op.writes[0])
        touched = [(block, self.values[slot]) for slot in slots if (block := self._blocks[slot]) is not None]
        if self._chain is not None and not self._chain.takes(out, touched):
            self._flush()
        self._chain = self._chain or Chain(out.shape)
        self._chain.add(formula, [*operands, out], touched, cost)

    def _flush(self) -> None:
        if (chain := self._chain) is not None:
            self._chain = None
            self.share(chain.lanes(self.count_lanes(chain.nanoseconds, Chain.MOST_LANES)))
            self._release()

    def _release(self) -> None:
        for block in self._freed:
            self._arena.give_back(block)
        self._freed.clear()

    def _hold(self, slot: int, array: np.ndarray, block: Block | None) -> None:
        self.values[slot], self._blocks[slot] = array, block
        if block is not None:
            block.holders += 1

    def _note(self, stage: Stage) -> None:
        if not self._keeps:
            stop_if_asked()
            return
        self.held_bytes += _BYTES_PER_CALL * sum(map(len, stage.lanes))
        last = self.stages[-1] if self.stages else None
        has_room = last and len(last.lanes) == len(stage.lanes) == 1 and len(last.lanes[0]) < _CALLS_PER_STAGE
        if last and has_room and (last.needs_blas_threads or not stage.needs_blas_threads):
            last.lanes[0] += stage.lanes[0]
        else:
            self.stages.append(stage)


def _run_op(function: Callable[..., Sequence[Any]], inputs: list[Any], outputs: list[np.ndarray]) -> None:
    _store(outputs, function(*inputs))


def _store(outputs: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
    for output, result in zip(outputs, results, strict=True):
        if output.shape != result.shape:
            raise ValueError("the size of a result depends on the data")
        output[...] = result
