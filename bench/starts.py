"""The time from `load` to the first result in a fresh process, with an empty cache and with a full one."""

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


def first_results(
    path: Path, inputs: Iterable[np.ndarray], device: str, precision: str
) -> Iterator[tuple[str, float, np.ndarray]]:
    """ "cold" and then "warm", each with its milliseconds and its result."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "inputs.npz"), *inputs)
        command = [sys.executable, "-c", _PROGRAM, str(path), device, precision, folder]
        for cache in ("cold", "warm"):
            printed = subprocess.check_output(command, env=os.environ | {"GPURT_CACHE_DIR": f"{folder}/cache"})
            yield cache, float(printed), np.load(Path(folder, "result.npy"))
