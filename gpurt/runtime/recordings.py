"""Runs a segment at any size as one launch of a graph that was recorded at load."""

import contextlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from gpurt.device import Device, Kernel
from gpurt.device.direct import Address
from gpurt.device.graphs import LaunchTable, UpdatableGraph
from gpurt.device.source import KernelSource
from gpurt.plan.outlines import Outline, connect
from gpurt.runtime.binding import Binder
from gpurt.runtime.bound import SegmentBinding

# Calls at one size that had to update a graph or run idle nodes, after which that size gets a graph of its own.
CALLS_FOR_OWN_GRAPH = 3
_IDLE_THREADS = 32
_MOST_CHOICES = 256

builder = ThreadPoolExecutor(1, "gpurt graphs")  # Its thread starts at the first job.


@dataclass(frozen=True)
class Recorder:
    """What all contexts share of one segment."""

    device: Device
    binder: Binder
    kernels: Mapping[KernelSource, Kernel]
    launches_dependently: bool

    def new_table(self) -> LaunchTable:
        """The segment's launches, and then the idle ones."""
        launches = [(x.kernel, x.threads, x.shared_bytes, x.word_count) for x in self.binder.segment.launches]
        launches += [(source, _IDLE_THREADS, 0, 1) for source in self.binder.idle_kernels.values()]
        return LaunchTable([(self.kernels[each[0]], each[0].cluster_blocks or 1, *each[1:]) for each in launches])

    def record(self, outline: Outline, table: LaunchTable) -> UpdatableGraph:
        """Each node starts with its longest list of arguments, so that no update needs more room."""
        launches = self.binder.segment.launches
        longest = [max(node, key=table.word_counts.__getitem__) for node in outline.nodes]
        overlaps = [
            self.launches_dependently and is_chained and launches[index].kernel.awaits
            for index, is_chained in zip(longest, outline.is_chained, strict=True)
        ]
        return UpdatableGraph(self.device, [table.addresses[index] for index in longest], outline.after, overlaps)

    @cached_property
    def _builders_table(self) -> LaunchTable:
        """Making one takes milliseconds, during which a call would wait for the GIL."""
        return self.new_table()

    def give_own_graph(self, binding: SegmentBinding) -> None:
        """It is made as the others are, so the self-check of those holds for it too."""
        running, table = list(compress(range(len(binding.runs)), binding.runs)), self._builders_table
        with self.device.activate():
            graph = self.record(connect([(index,) for index in running], self.binder.schedule), table)
            table.fill(binding.distinct, self.binder.grid_slots, self.binder.argument_slots)
            graph.update(graph.nodes, [table.addresses[index] for index in running])
        binding.graph = graph.executable

    def count_call(self, binding: SegmentBinding) -> None:
        """If the size's own graph cannot be made, calls go on without it."""
        binding.slow_calls += 1
        if binding.slow_calls == CALLS_FOR_OWN_GRAPH:
            with contextlib.suppress(RuntimeError):  # The interpreter is shutting down.
                builder.submit(self.give_own_graph, binding)


class _Choice(NamedTuple):
    """What a graph runs at the sizes that have one value of `runs`."""

    nodes: list[Address]
    launches: list[Address]
    idle: frozenset[int]  # The positions of the other nodes.


class _Recording:
    def __init__(self, recorder: Recorder, outline: Outline, table: LaunchTable) -> None:
        self._table, self.graph = table, recorder.record(outline, table)
        launches, idle_kernels = recorder.binder.segment.launches, list(recorder.binder.idle_kernels)
        self._picks, self._grid_picks = recorder.binder.argument_slots, recorder.binder.grid_slots
        position_of = {launch: position for position, node in enumerate(outline.nodes) for launch in node}
        self._positions = [position_of.get(launch, -1) for launch in range(len(launches))]
        clusters = [launches[node[0]].kernel.cluster_blocks for node in outline.nodes]
        self._idle = [table.addresses[len(launches) + idle_kernels.index(each)] for each in clusters]
        self._choices: dict[bytes, _Choice] = {}
        self.lacks = int.from_bytes([each < 0 for each in self._positions])  # A byte for each launch, as in `runs`.
        self.binding: SegmentBinding | None = None  # The one that its nodes hold.
        self.idling = frozenset[int]()
        counts = table.word_counts[: len(launches)]
        self._launch_of_word = np.repeat(np.arange(len(counts)), counts) if recorder.binder.decodes else None

    def update(self, binding: SegmentBinding) -> None:
        last, idling, self.binding, self.idling = self.binding, self.idling, None, frozenset()  # It may fail half way.
        nodes, launches, idle = self._choices.get(binding.runs) or self._choose(binding.runs)
        self._table.fill(binding.distinct, self._grid_picks, self._picks)
        if self._launch_of_word is None or last is None or last.runs != binding.runs:
            self.graph.update(nodes, launches)
        else:
            changed = last.distinct != binding.distinct
            differs = changed.take(self._grid_picks).any(axis=0)
            differs[self._launch_of_word[changed.take(self._picks)]] = True
            stale = differs[np.frombuffer(binding.runs, bool)].tobytes()
            self.graph.update(compress(nodes, stale), compress(launches, stale))
        if retired := idle - idling:
            self.graph.update(map(self.graph.nodes.__getitem__, retired), map(self._idle.__getitem__, retired))
        self.binding, self.idling = binding, idle

    def _choose(self, runs: bytes) -> _Choice:
        if len(self._choices) >= _MOST_CHOICES:
            self._choices.clear()
        positions, nodes = list(compress(self._positions, runs)), self.graph.nodes
        idle = frozenset(range(len(nodes))).difference(positions)
        self._choices[runs] = _Choice([nodes[x] for x in positions], list(compress(self._table.addresses, runs)), idle)
        return self._choices[runs]


class Recordings:
    """One context's graphs of one segment. A size takes the shortest that has a node for each of its launches."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, table = recorder, recorder.new_table()
        self._recordings = [_Recording(recorder, outline, table) for outline in recorder.binder.outlines]

    def launch(self, binding: SegmentBinding, stream: int) -> None:
        needs = int.from_bytes(binding.runs)
        for recording in self._recordings:
            if not needs & recording.lacks:
                break
        if is_stale := recording.binding is not binding:
            recording.update(binding)
        recording.graph.executable.launch(stream)
        if is_stale or recording.idling:
            self._recorder.count_call(binding)
