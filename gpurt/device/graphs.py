"""CUDA graphs that are built node by node, and whose nodes can then be given other launches.

Nothing here captures a stream, so other threads may synchronise the device meanwhile. The driver takes one node at a
time. `map` makes those calls from a loop in C, with no Python between them.
"""

import ctypes
from collections.abc import Iterable, Sequence
from itertools import accumulate, repeat

import numpy as np

from gpurt.device import driver
from gpurt.device.device import BUFFER_POINTER, BUFFER_SIZE, END, MAX_ARGUMENT_BYTES, SIZES_ADDRESS, Device
from gpurt.device.direct import Address, as_address, check_all, find_function
from gpurt.device.driver import check
from gpurt.device.handles import Graph, Kernel, release_with

# CUDA_KERNEL_NODE_PARAMS_v2, and after it the list that its `extra` points to.
_PARAMETERS = np.dtype(
    [
        ("function", "u8"),
        ("grid", "u4", 3),
        ("block", "u4", 3),
        ("shared_bytes", "u4"),
        ("unpacked_arguments", "u8"),
        ("extra", "u8"),
        ("kernel_and_context", "u8", 2),
        ("packed_arguments", "u8", 5),
    ],
    align=True,
)
_PROGRAMMATIC_EDGE = bytes([1, 0, 1, 0, 0, 0, 0, 0])  # CUgraphEdgeData: from that port, and of that type.
_LARGEST_GRID = np.array(2**32 - 1)  # The driver refuses it, where a number that wrapped round might pass.


class LaunchTable:
    """Launches as the driver reads them. It copies what it is shown, so the table can be filled again at once."""

    def __init__(self, launches: Sequence[tuple[Kernel, int, int, int, int]]) -> None:
        """Each is a kernel, the blocks of its smallest grid, its threads, its shared bytes and its count of words."""
        self.word_counts = [launch[-1] for launch in launches]
        if (most := max(self.word_counts)) * 8 > MAX_ARGUMENT_BYTES:
            raise ValueError(f"a kernel was given {most} words of arguments, not up to 512")
        *starts, words = accumulate(self.word_counts, initial=0)
        self._rows, self._words = np.zeros(len(launches), _PARAMETERS), np.zeros(words, np.int64)
        first, arguments = self._rows.ctypes.data, self._words.ctypes.data
        rows = range(first, first + self._rows.nbytes, _PARAMETERS.itemsize)
        self.addresses: list[Address] = list(map(as_address, rows))
        extra = _PARAMETERS.itemsize - _PARAMETERS["packed_arguments"].itemsize
        self._rows[:] = [
            (
                *(int(kernel.handle), (blocks, 1, 1), (threads, 1, 1), shared_bytes, 0, address + extra, (0, 0)),
                (BUFFER_POINTER, arguments + 8 * start, BUFFER_SIZE, SIZES_ADDRESS + 8 * count, END),
            )
            for (kernel, blocks, threads, shared_bytes, count), start, address in zip(
                launches, starts, rows, strict=True
            )
        ]
        self._grids = self._rows["grid"].T  # NumPy is slow along an axis of three.

    def fill(self, words: np.ndarray, grid_picks: np.ndarray, picks: np.ndarray) -> None:
        """For the first launches, as far as the picks reach. Those say which words are the grids and the arguments."""
        self._grids[:, : grid_picks.shape[1]] = np.minimum(words[grid_picks], _LARGEST_GRID)
        words.take(picks, out=self._words[: len(picks)], mode="wrap")  # The default mode copies once more.


class UpdatableGraph:
    """A launch is given as its address in a `LaunchTable`. `executable` may outlive this object."""

    def __init__(
        self, device: Device, launches: Sequence[Address], after: Sequence[Sequence[int]], overlaps: Sequence[bool]
    ) -> None:
        """Each node follows the earlier ones in `after`. One that `overlaps` is a dependent launch of its only one."""
        with driver.beside_captures():
            graph = check(driver.api.cuGraphCreate(0), "create a graph")
            release_with(self, device.activate(), driver.api.cuGraphDestroy, graph)
            self.nodes = [as_address(node.value) for node in _add_nodes(int(graph), launches, after, overlaps)]
            self.executable = Graph(device.activate(), graph)
        self._set = find_function("cuGraphExecKernelNodeSetParams", 12000, 0)
        self._handle = as_address(int(self.executable.handle))

    def update(self, nodes: Iterable[Address], launches: Iterable[Address]) -> None:
        """Gives each of these `nodes` its launch. Runs of the graph that are already queued keep the earlier ones."""
        check_all(map(self._set, repeat(self._handle), nodes, launches), "update a graph")


def _add_nodes(
    graph: int, launches: Sequence[Address], after: Sequence[Sequence[int]], overlaps: Sequence[bool]
) -> list[ctypes.c_void_p]:
    add, nodes = find_function("cuGraphAddKernelNode", 12000, 5), [ctypes.c_void_p() for _ in launches]
    for node, launch, earlier, is_early in zip(nodes, launches, after, overlaps, strict=True):
        handles = _array([] if is_early else [nodes[index] for index in earlier])
        check_all([add(ctypes.byref(node), graph, handles, len(handles), launch)], "add a kernel to a graph")
    if ends := [index for index, is_early in enumerate(overlaps) if is_early]:
        edges = _array([nodes[after[end][0]] for end in ends]), _array([nodes[end] for end in ends])
        connect = find_function("cuGraphAddDependencies", 12030, 5)
        check_all([connect(graph, *edges, _PROGRAMMATIC_EDGE * len(ends), len(ends))], "order a graph's kernels")
    return nodes


def _array(handles: Sequence[ctypes.c_void_p]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(handles))(*handles)
