"""Counts shared memory's bank conflicts and global memory's wasted sectors, for each line of each kernel.

with counting(emulator) as accesses:
    gpurt.load(path, "cuda")(x)
"""

import ctypes
import functools
import subprocess
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from gpurt.device import open_device
from tests.emulator import build

# They only pass an access on, so the line that called them is the one to show.
_WRAPPERS = ("builtins.h", "counted.h", "ptx.cuh", "common.cuh", "types.cuh", "??")


@dataclass(frozen=True)
class Access:
    """All the requests that warps made from one line."""

    kernel: str
    variant: str  # Tells apart the builds of one kernel.
    line: str  # Such as "gemm.cuh:80".
    kind: str
    bytes: int  # For each lane.
    is_in_main_loop: bool  # One that holds an mma, a wgmma or a cp.async.
    requests: int
    spent: int  # Wavefronts of shared memory, or sectors of global memory.
    needed: int  # The same, had the addresses been ideal.

    @property
    def is_shared(self):
        return "global" not in self.kind

    @property
    def excess(self):
        """Bank conflicts, or uncoalesced sectors."""
        return self.spent - self.needed


@functools.cache
def _library():
    library = ctypes.CDLL(str(build.build_counters()), ctypes.RTLD_GLOBAL)
    library.counters_report.restype = ctypes.c_char_p
    return library


@contextmanager
def counting(emulator, index=0):
    """Gives a list that is filled at the end. Only the kernels that are loaded inside, on that GPU, are counted."""
    accesses = []
    _library().counters_reset()
    with mock.patch.dict(vars(emulator), _counted=True), mock.patch.object(open_device(index), "_kernels", {}):
        yield accesses
        emulator.finish()
    accesses += _read(_library().counters_report().decode())


def _read(report):
    rows = defaultdict(list)
    for line in report.splitlines():
        library, *fields, offsets = line.split("\t")
        rows[library].append((fields, list(map(int, offsets.split()))))
    totals = defaultdict(lambda: (0, 0, 0))
    for library, found in rows.items():
        lines = _source_lines(library, {offset for _, offsets in found for offset in offsets})
        for (kernel, kind, nbytes, is_in_main_loop, *counts), offsets in found:
            chain = (line for offset in offsets for line in lines[offset])
            line = next((each for each in chain if not each.startswith(_WRAPPERS)), "?")
            key = (kernel, Path(library).stem[:6], line, kind, int(nbytes), is_in_main_loop == "1")
            totals[key] = tuple(total + int(count) for total, count in zip(totals[key], counts, strict=True))
    return sorted((Access(*key, *counts) for key, counts in totals.items()), key=lambda each: -each.excess)


def _source_lines(library, offsets):
    """For each offset, its line and then those that it was inlined into."""
    command = ["addr2line", "--addresses", "--inlines", "--basenames", "--exe", library, *map(hex, offsets)]
    lines = {}
    for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines():
        if line.startswith("0x"):
            chain = lines[int(line, 16)] = []
        else:
            chain.append(line.split()[0])
    return lines
