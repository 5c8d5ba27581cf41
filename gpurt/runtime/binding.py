"""From a segment to the launches of one size: straight-line arithmetic, with no search and no compiler."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import accumulate, count
from operator import gt, itemgetter
from pathlib import Path

import numpy as np

from gpurt.device import Kernel
from gpurt.device.source import KernelSource
from gpurt.device.tensor_maps import FIELDS
from gpurt.graph.caches import CACHED_ATTENTION
from gpurt.graph.dims import Dim, Expression, Symbol, at_most, bounds, evaluate, less, symbols_in
from gpurt.graph.facts import Operation, Requirement
from gpurt.graph.shapes.assumptions import Assumption
from gpurt.graph.shapes.conditions import Conditions
from gpurt.plan.arena import Placement, compile_layout
from gpurt.plan.branches import Branches
from gpurt.plan.outlines import Outline, connect, find_nodes, sample_sizes, size_classes
from gpurt.plan.steps import Argument, Segment
from gpurt.plan.symbols import Sizes, typical_sizes, unmet
from gpurt.plan.tensors import Lifetime, Tensor
from gpurt.runtime.bound import SegmentBinding
from gpurt.runtime.core.binding import WORD_BYTES, too_large
from gpurt.runtime.mapping import find_maps, mapped_matrices, with_maps
from gpurt.support.errors import Error

_LARGEST_WORD = 2**63 - 1


def _idle_kernel(cluster_blocks: int) -> KernelSource:
    function, file = "idle_cluster" if cluster_blocks else "idle", Path(__file__).with_name("idle.cu")
    config = f"struct Config {{ static constexpr int cluster_blocks = {cluster_blocks}; }};"
    return KernelSource(file, function, config, cluster_blocks=cluster_blocks)


def _new_tokens(segment: Segment) -> frozenset[Symbol]:
    return symbols_in(Operation(node).shape()[2] for node in segment.nodes if node.op_type == CACHED_ATTENTION)


def _factored(dim: Dim) -> tuple[int, Dim]:
    """Many sizes are multiples of few, and NumPy multiplies them all at once."""
    if not isinstance(dim, Expression) or bounds(dim)[0] < 0 or (factor := math.gcd(*dim.terms.values())) >> 32:
        return 1, dim
    return factor, dim // factor


class Binder:
    """Every number that a segment needs is a slot of one list. A `BindingTable` makes bindings from those.

    The list has what `compile_layout` computes. The table adds the constants, the addresses of the lasting buffers,
    and a 0. Each *word* of a binding is a slot times a constant, plus another slot: its base.
    """

    def __init__(self, segment: Segment, preferred: Mapping[Symbol, int], branches: Branches | None = None) -> None:
        self.segment = segment
        self.schedule = branches.schedule if branches else ()
        buffers = segment.buffers
        sizing = symbols_in(buffer.nbytes for buffer in buffers)
        self.placement = branches.placement if branches else Placement(segment, typical_sizes(sizing, preferred))
        self.arena_buffers = self.placement.buffers
        self.lasting_buffers = [buffer for buffer in buffers if buffer.lifetime is not Lifetime.CALL]
        self.may_fault = any(buffer.lifetime is Lifetime.FAULT for buffer in buffers)
        self.input_names = [value.name for value in segment.inputs]
        self.checks: dict[Dim, Requirement] = {}
        # Assumptions come first: where one is broken, the other requirements mean nothing.
        for requirement in sorted(segment.requirements, key=lambda each: not isinstance(each, Assumption)):
            self.checks.setdefault(requirement.holds, requirement)
        self._give_slots(sizing)
        self.outlines: list[Outline] = []
        self.decodes = False  # Then a call's size differs from the last one's only in the length of a cache.
        self.idle_kernels: dict[int, KernelSource] = {}  # By the blocks of a cluster.

    def _give_slots(self, sizing: frozenset[Symbol]) -> None:
        segment = self.segment
        twins = self.placement.twins(movable={tensor.buffer for tensor in segment.inputs.values()})
        ends = [*segment.inputs.values(), *segment.outputs.values()]
        ends += [tensor for call in segment.engine_calls for tensor in call.tensors]
        matrices = mapped_matrices(segment.launches, twins)
        maps = find_maps(segment.launches, matrices)
        groups: list[Sequence[Argument]] = [
            [argument for launch in segment.launches for argument in launch.arguments],
            [size for launch in segment.launches for size in launch.grid],
            [field for fields in maps.values() for field in fields],
            ends,
        ]
        words, factor = [word for group in groups for word in group], cache(_factored)
        numbers = [word.offset * word.dtype.itemsize if isinstance(word, Tensor) else word for word in words]
        factored = [factor(0 if number is None else number) for number in numbers]
        in_words = [dim for _, dim in factored]
        # Python reads these from what `compute` gives, so they are there even if they are constant.
        read = [size for tensor in ends for size in (*tensor.shape, tensor.size * tensor.dtype.itemsize)]
        read += [size for call in segment.engine_calls for sizes in call.sizes for size in sizes]
        at_hand = dict.fromkeys([*(dim for dim in in_words if isinstance(dim, Expression)), *read])
        self.conditions = self._find_conditions(at_hand, dict.fromkeys(factored))
        computed = list(at_hand | dict.fromkeys(self.conditions.dims))
        self.constants = list(dict.fromkeys(int(dim) for dim in in_words if not isinstance(dim, Expression)))

        self.symbols = sorted(sizing | symbols_in([*computed, *self.checks]), key=lambda symbol: symbol.serial)
        placed = [index for index, buffer in enumerate(self.arena_buffers) if twins[buffer] is buffer]
        self.placed_buffers = [self.arena_buffers[index] for index in placed]
        sizes = [buffer.nbytes for buffer in self.arena_buffers]
        self.compute = compile_layout(self.symbols, computed, sizes, self.placement.below, placed)
        self.address_slots = slice(len(computed), len(computed) + len(placed))
        self.end_slot = self.address_slots.stop
        slot: dict[object, int] = dict(zip([*self.constants, *self.lasting_buffers], count(self.end_slot + 1)))
        slot.update(zip([*computed, *self.placed_buffers], count()))
        slot.update({buffer: slot[twin] for buffer, twin in twins.items()})
        self.condition_slots = np.array([slot[dim] for dim in self.conditions.dims], np.intp)
        self._arena_slots = [slot[buffer] for buffer in self.arena_buffers]

        bases = [slot[word.buffer] if isinstance(word, Tensor) else -1 for word in words]
        terms = np.array([[slot[dim] for dim in in_words], [each for each, _ in factored], bases], np.intp)
        distinct, picks = np.unique(terms, axis=1, return_inverse=True)
        self.word_slots, self.word_factors, self.word_bases = map(np.ascontiguousarray, distinct)
        own, grids, fields, places = np.split(picks.ravel(), list(accumulate(map(len, groups[:-1]))))
        self.argument_slots = with_maps(own, segment.launches, matrices, len(self.word_slots))
        self.grid_slots, self.field_slots = grids.reshape(-1, 3).T.copy(), fields.reshape(-1, FIELDS)
        self.ends = [
            (word, [slot[size] for size in end.shape], end.dtype, slot[end.size * end.dtype.itemsize])
            for word, end in zip(places.tolist(), ends, strict=True)
        ]
        self.input_slots = [slot[tensor.buffer] for tensor in segment.inputs.values()]
        self.engine_sizes = [[[slot[size] for size in each] for each in call.sizes] for call in segment.engine_calls]

    def _find_conditions(self, at_hand: Container[Dim], multiples: Iterable[tuple[int, Dim]]) -> Conditions:
        """The checks, that no multiple overflows, and then what the launches need, such as a grid that is not empty."""
        factors = {dim: factor for factor, dim in sorted(multiples, key=itemgetter(0)) if factor > 1}
        required = self.checks | dict.fromkeys(at_most(dim, _LARGEST_WORD // each) for dim, each in factors.items())
        self._required = slice(len(required))
        is_positive = cache(partial(less, 0))
        needs = [dim for launch in self.segment.launches for dim in (*map(is_positive, launch.grid), launch.when)]
        positions = {dim: position for position, dim in enumerate(required | dict.fromkeys(needs))}
        self._needs = np.array([positions[dim] for dim in needs], np.intp).reshape(-1, 4).T.copy()
        return Conditions(list(positions), at_hand)

    def decide(self, exceeds: bytes) -> tuple[bool, bytes]:
        """Whether the checks hold, and a bool for each launch that says if it runs. See `Conditions.decide`."""
        holds = self.conditions.decide(exceeds)
        return bool(holds[self._required].all()), np.logical_and.reduce(holds.take(self._needs)).tobytes()

    def _exceeds(self, numbers: Sequence[int]) -> bytes:
        return bytes(map(gt, map(numbers.__getitem__, self.condition_slots.tolist()), self.conditions.limits.tolist()))

    def refusal(self, sizes: Sizes) -> Error:
        broken = (unmet(each, sizes) for holds, each in self.checks.items() if not evaluate(holds, sizes))
        return next(broken, too_large())

    def numbers(self, sizes: Sizes) -> list[int]:
        """For an arena at address 0. Raises if the model cannot run at these sizes."""
        numbers = self._unchecked_numbers(sizes)
        if not self.decide(self._exceeds(numbers))[0]:
            raise self.refusal(sizes)
        return numbers

    def _unchecked_numbers(self, sizes: Sizes) -> list[int]:
        return self.compute(*[sizes[symbol] for symbol in self.symbols])

    def offsets(self, numbers: Sequence[int]) -> tuple[list[int], int]:
        """Of `arena_buffers`, and of their end."""
        return [numbers[slot] for slot in self._arena_slots], numbers[self.end_slot]

    def arena_bytes(self, sizes: Sizes) -> int:
        return self.numbers(sizes)[self.end_slot]

    def list_launches(self, binding: SegmentBinding, kernels: Mapping[KernelSource, Kernel]) -> None:
        """Gives a binding its `launches`, for a call that makes them one by one."""
        binding.words, grids = binding.distinct.take(self.argument_slots), binding.distinct.take(self.grid_slots)
        launches, address = [], binding.words.ctypes.data
        for launch, (x, y, z), runs in zip(self.segment.launches, grids.T.tolist(), binding.runs, strict=True):
            nbytes = launch.word_count * WORD_BYTES
            if runs:
                launches.append(
                    (kernels[launch.kernel], (x, y, z), launch.threads, launch.shared_bytes, address, nbytes)
                )
            address += nbytes
        binding.launches = launches

    def runs(self, numbers: Sequence[int]) -> list[bool]:
        """Whether each of the segment's launches runs at this size."""
        return list(map(bool, self.decide(self._exceeds(numbers))[1]))

    def plan_recordings(self, preferred: Mapping[Symbol, int]) -> None:
        """A sample that the model would refuse does no harm: the classes only decide how many nodes idle."""
        launches, typical = self.segment.launches, typical_sizes(self.symbols, preferred)
        nodes = find_nodes(launches)
        if self.segment.engine_calls or len(nodes) < 2:
            return
        sizes = [typical, *sample_sizes(typical)] if typical else [typical]
        if tokens := _new_tokens(self.segment):  # Most of a decoder's calls have one.
            self.decodes = True
            sizes += [each | dict.fromkeys(tokens, 1) for each in sizes]
        running = (np.flatnonzero(self.runs(self._unchecked_numbers(each))).tolist() for each in sizes)
        self.outlines = [connect(each, self.schedule) for each in size_classes(nodes, running)]
        clusters = sorted({launch.kernel.cluster_blocks for launch in launches})
        self.idle_kernels = {blocks: _idle_kernel(blocks) for blocks in clusters}
