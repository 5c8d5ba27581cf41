"""Launches the kernels of probes.cu. All of it must run inside `with device.activate()`."""

from array import array

import numpy as np

from gpurt.device import Device, KernelSource
from gpurt.graph.facts import BFLOAT16, FLOAT16, FLOAT32
from gpurt.kernels_cuda.launch.launcher import kernel

_CHAINS, _REPEATS = 8, 16
_THREADS, _WARP = 256, 32
_BLOCKS_PER_MULTIPROCESSOR = 4  # 32 warps, which every GPU holds at once.
_BITS = 0x3A5A3A5A  # A small number in every type. Zeros would draw less power, and could run faster.
_MMA_TILE, _MMA_K_BYTES = 16 * 8, 32
_TENSOR_CORE_TYPES = {"tf32": FLOAT32, "fp16": FLOAT16, "bf16": BFLOAT16, "int8": np.dtype(np.int8)}

IDLE = kernel("probes/probes.cu", "idle")


def arithmetic_source(precision: str) -> KernelSource:
    if precision == "fp32":
        return kernel("probes/probes.cu", "multiply_adds", chains=_CHAINS, repeats=_REPEATS)
    accumulator = np.dtype(np.int32) if precision == "int8" else FLOAT32
    return kernel(
        "probes/probes.cu", "tensor_products", chains=_CHAINS, T=_TENSOR_CORE_TYPES[precision], Accumulator=accumulator
    )


class Probes:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._blocks = device.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
        self._sink = device.allocate(self._blocks * _THREADS * FLOAT32.itemsize)

    def idle(self, iterations: int, stream: int) -> None:
        self._launch(IDLE, 1, 1, stream, iterations)

    def compute(self, precision: str, iterations: int, stream: int) -> None:
        self._launch(arithmetic_source(precision), self._blocks, _THREADS, stream, iterations, _BITS)

    def flops(self, precision: str, iterations: int) -> int:
        """What `compute` does, with a multiply-add as two."""
        if precision == "fp32":
            each_chain = _THREADS * _REPEATS
        else:
            each_chain = _THREADS // _WARP * _MMA_TILE * _MMA_K_BYTES // _TENSOR_CORE_TYPES[precision].itemsize
        return 2 * self._blocks * iterations * _CHAINS * each_chain

    def _launch(self, source: KernelSource, blocks: int, threads: int, stream: int, *numbers: int) -> None:
        (loaded,) = self._device.load_kernels([source])
        words = array("q", (self._sink.address, *numbers))
        self._device.launch(loaded, (blocks, 1, 1), threads, 0, words.buffer_info()[0], 8 * len(words), stream)
