"""The time of `load`, and of the first result, in a fresh process."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

# Imports and the CUDA context come before the clock starts. The self-check comes after.
_PROGRAM = """
import sys, time
import numpy as np
from gpurt import load
from gpurt.device.choosing import find_device
path, device, precision, folder = sys.argv[1:]
inputs = list(np.load(f"{folder}/inputs.npz").values())
find_device(device)
start = time.perf_counter()
result = load(path, device=device, precision=precision)(*inputs)
print((time.perf_counter() - start) * 1e3)
np.save(f"{folder}/result.npy", result)
"""
_LOAD = """
import sys, time
from gpurt import load
from gpurt.device.choosing import find_device
path, device, precision = sys.argv[1:]
find_device(device)
start = time.perf_counter()
model = load(path, device=device, precision=precision)
print((time.perf_counter() - start) * 1e3)
"""
_SESSION = """
import sys, time
import onnxruntime
start = time.perf_counter()
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
print((time.perf_counter() - start) * 1e3)
"""
_TURNS = 3


def _milliseconds(folder: str, program: str, *arguments: object) -> float:
    environment = os.environ | {"GPURT_CACHE_DIR": f"{folder}/cache", "GPURT_GRAPH_CACHE": "1"}
    return float(subprocess.check_output([sys.executable, "-c", program, *map(str, arguments)], env=environment))


def first_results(
    path: Path, inputs: Iterable[np.ndarray], device: str, precision: str
) -> Iterator[tuple[str, float, np.ndarray]]:
    """ "cold" and then "warm", each with its milliseconds and its result."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "inputs.npz"), *inputs)
        for cache in ("cold", "warm"):
            milliseconds = _milliseconds(folder, _PROGRAM, path, device, precision, folder)
            yield cache, milliseconds, np.load(Path(folder, "result.npy"))


def warm_loads(path: Path, device: str, precision: str) -> tuple[float, float]:
    """gpurt's milliseconds and ONNX Runtime's. They take turns, and each one's best counts."""
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = (folder, _LOAD, path, device, precision), (folder, _SESSION, path)
        _milliseconds(*ours)
        turns = [(_milliseconds(*ours), _milliseconds(*theirs)) for _ in range(_TURNS)]
    return min(each for each, _ in turns), min(each for _, each in turns)
