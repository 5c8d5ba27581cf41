"""The time from `load` to the first result in a fresh process, with an empty cache of kernels and with a full one."""

import os
import subprocess
import sys

import numpy as np
import pytest

from bench import ocr
from bench.export import exported
from bench.networks import HEADLINE, NETWORKS

# Imports and the CUDA context come before the clock starts.
PROGRAM = """
import sys, time
import numpy as np
from gpurt import load
from gpurt.device.choosing import find_device
path, device, precision, file = sys.argv[1:]
inputs = list(np.load(file).values())
find_device(device)
start = time.perf_counter()
load(path, device=device, precision=precision)(*inputs)
print((time.perf_counter() - start) * 1e3)
"""


@pytest.mark.parametrize("name", [*HEADLINE, "ocr_det", "ocr_rec"])
def test_first_result(name, gpu, timed_precision, record, tmp_path):
    if name in NETWORKS:
        path, inputs = exported(name), NETWORKS[name].inputs(1, NETWORKS[name].size, 0).values()
    elif (path := ocr.find(kind := name.removeprefix("ocr_"))) is not None:
        inputs = [ocr.pages(kind, ocr.SHAPES[kind][0])]
    else:
        pytest.skip(f"{ocr.VARIABLE} does not name a folder with PP-OCR's ONNX files")
    np.savez(tmp_path / "inputs.npz", *inputs)
    command = [sys.executable, "-c", PROGRAM, path, gpu, timed_precision, tmp_path / "inputs.npz"]
    environment = os.environ | {"GPURT_CACHE_DIR": str(tmp_path / "cache")}
    for cache in ("cold", "warm"):
        record(f"{name}:{cache}", "gpurt", float(subprocess.check_output(command, env=environment)))
