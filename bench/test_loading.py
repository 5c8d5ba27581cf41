"""How the cost of `load` grows with a model's nodes and weights. Each figure comes from a fresh process."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bench import graphs
from bench.agreement import disagreement

SHAPES, NODES = ("chain", "wide", "transformer", "paddle"), 500
MOST_GROWTH = 12
MOST_PEAK = 1.3

# CPU time, so that other work on the machine counts for little. The first, tiny model pays for late imports.
TIMING = """
import gc, json, sys, time
import gpurt
from gpurt.graph.collector import no_full_collections
from gpurt.runtime.binding import Binder
from tests.planning import plan_for_h100
work, tiny, small, large = sys.argv[1:]

def milliseconds(path):
    gc.collect()
    start = time.process_time()
    if work == "cpu":
        kept = gpurt.load(path, device="cpu")
    else:
        with no_full_collections():  # As all of `load` is.
            kept = [Binder(segment, {}) for segment in plan_for_h100(path).segments]
    return (time.process_time() - start) * 1e3

milliseconds(tiny)
times = {small: [], large: []}
for path in (small, small, large, small, small) * 3:
    times[path].append(milliseconds(path))
print(json.dumps([sum(each) / len(each) for each in times.values()]))
"""
MEMORY = """
import json, sys, time
import numpy as np
from gpurt import load
from gpurt.device.choosing import find_device
path, device, precision, x, y = sys.argv[1:]

def resident(field):
    return int(open("/proc/self/status").read().partition(field)[2].split()[0]) * 1024

find_device(device)
before, start = resident("VmRSS:"), time.process_time()
model = load(path, device=device, precision=precision)
milliseconds = (time.process_time() - start) * 1e3
peak = resident("VmHWM:") - before
np.save(y, model(np.load(x)))
print(json.dumps([milliseconds, peak]))
"""


def fresh(program, *arguments, **variables):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"} | variables  # Idle threads would add CPU time.
    command = [sys.executable, "-c", program, *arguments]
    return json.loads(subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[1]))


@pytest.mark.parametrize("work", ["cpu", "plan"])
@pytest.mark.parametrize("shape", SHAPES)
def test_ten_times_the_nodes(shape, work, record, tmp_path):
    paths = []
    for nodes in (50, NODES, 10 * NODES):
        (folder := tmp_path / str(nodes)).mkdir()
        if shape == "paddle":  # Each of its ops becomes two nodes.
            weights = np.random.default_rng(0).standard_normal((nodes // 2, 8, 8), np.float32)
            paths.append(graphs.save_paddle_chain(list(weights), folder))
        else:
            paths.append(graphs.save_graph(shape, nodes, folder / "model.onnx"))
    small, large = fresh(TIMING, work, *paths, GPURT_GRAPH_CACHE="0")  # Or only some loads would be cold.
    record(f"load_{shape}:{work}", "gpurt", large, growth=large / small)
    assert large <= MOST_GROWTH * small


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("form", ["inline", "external", "paddle"])
def test_memory(form, device, timed_precision, record, tmp_path):
    random, side = np.random.default_rng(0), 4096
    weights = [(random.random((side, side), np.float32) - 0.5) / 16 for _ in range(10)]
    if form == "paddle":
        path = graphs.save_paddle_chain(weights, tmp_path)
    else:
        path = graphs.save_heavy_onnx(weights, tmp_path, external=form == "external")
    np.save(tmp_path / "x.npy", expected := random.standard_normal((1, side), np.float32))
    for weight in weights:
        expected = expected @ weight.T
    arguments = (path, device, timed_precision, tmp_path / "x.npy", tmp_path / "y.npy")
    cache = tmp_path / "cache"
    fresh(
        MEMORY, *arguments, GPURT_CACHE_DIR=str(cache), GPURT_GRAPH_CACHE="0"
    )  # The compiler's memory is not counted.
    milliseconds, peak = fresh(MEMORY, *arguments, GPURT_CACHE_DIR=str(cache), GPURT_GRAPH_CACHE="1")
    assert disagreement(np.load(tmp_path / "y.npy"), expected, timed_precision) is None
    shutil.rmtree(tmp_path)
    nbytes = sum(weight.nbytes for weight in weights)
    record(f"load_memory:{form}", "gpurt", milliseconds, peak_mb=peak / 1e6, weights_mb=nbytes / 1e6)
    assert peak <= MOST_PEAK * nbytes
