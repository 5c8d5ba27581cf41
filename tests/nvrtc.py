"""The compile check: real NVRTC builds kernels for each supported architecture, with no driver."""

import functools
import re
from dataclasses import dataclass

from gpurt.device import compiler
from tests.emulator import compile_with_nvrtc

CAPABILITIES = ((7, 5), (8, 0), (9, 0), (12, 0))  # 9.0 compiles as sm_90a.


@dataclass(frozen=True)
class Usage:
    registers: int
    spilled_bytes: int
    stack_bytes: int  # Spills, and local arrays that could not live in registers.


def assert_compiles(sources, capabilities=CAPABILITIES):
    """Raises with the compiler's log on an error. Gives the `Usage` of each (source, capability)."""
    sources = list(dict.fromkeys(sources))
    usage = {}
    for capability in capabilities:
        for source, binary in zip(sources, compile_with_nvrtc(sources, capability), strict=True):
            assert binary.image.startswith(b"\x7fELF")
            assert "Potential Performance Loss" not in binary.log, binary.log  # Such as wgmma run one at a time.
            patterns = (r"Used (\d+) registers", r"(\d+) bytes spill stores", r"(\d+) bytes stack frame")
            usage[source, capability] = Usage(*(max(map(int, re.findall(each, binary.log))) for each in patterns))
    return usage


@functools.cache
def assert_well_formed(source, capability):
    """Runs NVRTC's front end alone, which takes a fifth of the time."""
    options = [*compiler._options(capability), "--fdevice-syntax-only"]
    compiler._compile(source, compiler.read_with_headers(source.file), options)
