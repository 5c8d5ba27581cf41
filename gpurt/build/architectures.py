"""The GPUs that a model can be planned for with none at hand: one for each architecture, by its data sheet."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from gpurt.kernels_cuda.launch.site import Target
from gpurt.support.errors import Error

_WARP = 32
_SCHEDULERS = 4  # Each has a quarter of a multiprocessor's registers, and a warp lives on one.
_SCHEDULER_REGISTERS = 16384
_REGISTER_STEP = 8  # A thread's registers are handed out in these.
_RESERVED_SHARED_BYTES = 1024  # For each block, from Ampere on.


@dataclass(frozen=True)
class Architecture:
    capability: tuple[int, int]
    gpu: str
    multiprocessors: int
    shared_kib: int  # The most that a block may have.
    resident_threads: int  # On one multiprocessor.
    resident_blocks: int
    gigabytes_per_second: int
    teraflops: tuple[float, float, float, float]  # Dense: fp32, TF32, 16-bit floats summed in fp32, and int8.

    @property
    def name(self) -> str:
        return "sm_{}{}".format(*self.capability)

    @property
    def target(self) -> Target:
        return Target(self.capability, self.multiprocessors, self.shared_kib << 10)

    @property
    def flops_per_second(self) -> Mapping[str, float]:
        fp32, tf32, half, int8 = (each * 1e12 for each in self.teraflops)
        return {"fp32": fp32, "tf32": tf32, "fp16": half, "bf16": half, "int8": int8}

    def blocks_per_multiprocessor(self, threads: int, registers: int, shared_bytes: int) -> int:
        """How many blocks of a kernel fit on a multiprocessor at once."""
        warps = math.ceil(threads / _WARP)
        warp_registers = math.ceil(max(registers, 1) / _REGISTER_STEP) * _REGISTER_STEP * _WARP
        reserved = _RESERVED_SHARED_BYTES * (self.capability >= (8, 0))
        return min(
            self.resident_blocks,
            self.resident_threads // _WARP // warps,
            _SCHEDULER_REGISTERS // warp_registers * _SCHEDULERS // warps,
            ((self.shared_kib << 10) + reserved) // max(shared_bytes + reserved, 1),
        )


ARCHITECTURES = (
    Architecture((7, 5), "T4", 40, 64, 1024, 16, 320, (8.1, 8.1, 65, 130)),
    Architecture((8, 0), "A100 SXM 80 GB", 108, 163, 2048, 32, 2039, (19.5, 156, 312, 624)),
    Architecture((8, 6), "A10", 72, 99, 1536, 16, 600, (31.2, 62.5, 125, 250)),
    Architecture((8, 9), "L40S", 142, 99, 1536, 24, 864, (91.6, 183, 362, 733)),
    Architecture((9, 0), "H100 SXM", 132, 227, 2048, 32, 3350, (67, 495, 989, 1979)),
    Architecture((10, 0), "B200", 148, 227, 2048, 32, 8000, (75, 1125, 2250, 4500)),
    Architecture((12, 0), "RTX 5090", 170, 99, 1536, 24, 1792, (104.8, 104.8, 209.5, 838)),
)


def find_architecture(name: str) -> Architecture:
    """From any usual spelling: sm_90, sm90, sm_90a, compute_90, 90 or 9.0."""
    spelt = re.fullmatch(r"(?:sm|compute)?[_-]?([0-9]{1,2})\.?([0-9])[af]?", name.strip().lower())
    for each in ARCHITECTURES:
        if spelt and each.capability == (int(spelt[1]), int(spelt[2])):
            return each
    choices = ", ".join(f"{each.name} ({each.gpu})" for each in ARCHITECTURES)
    raise Error(f"gpurt has no description of the target {name!r}. Use one of {choices}.")
