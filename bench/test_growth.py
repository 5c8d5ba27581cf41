"""Ten times the nodes, inputs, outputs or weights may cost at most fifteen times as much, to load and to call."""

import pytest

from bench import graphs
from bench.test_loading import fresh

COUNT, MOST_GROWTH = 400, 15

# CPU time, and the best of several, so that other work on the machine counts for little.
TIMING = """
import gc, json, sys, time
import numpy as np
import gpurt
from gpurt.graph.collector import no_full_collections
from gpurt.runtime.binding import Binder
from tests.planning import plan_for_h100
device, *paths = sys.argv[1:]

def best(work, tries):
    times = []
    for _ in range(tries):
        gc.collect()
        start = time.process_time()
        result = work()
        times.append((time.process_time() - start) * 1e3)
    return min(times), result

@no_full_collections()  # As all of `load` is.
def plan(path):
    return [Binder(segment, {}) for segment in plan_for_h100(path).segments]

def costs(path):
    load, model = best(lambda: gpurt.load(path, device), 2)
    shapes = {spec.name: [size if isinstance(size, int) else 2 for size in spec.shape] for spec in model.inputs}
    feeds = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    return {"load": load, "call": best(lambda: model.run(feeds), 7)[0], "plan": best(lambda: plan(path), 2)[0]}

print(json.dumps(list(map(costs, paths))))
"""


@pytest.mark.parametrize("shape", graphs.SHAPES)
def test_ten_times_the_work(shape, device, record, tmp_path):
    paths = [graphs.save_graph(shape, count, tmp_path / f"{count}.onnx") for count in (COUNT, 10 * COUNT)]
    small, large = fresh(TIMING, device, *paths, GPURT_GRAPH_CACHE="0")
    growths = {work: large[work] / small[work] for work in large}
    for work, growth in growths.items():
        record(f"growth_{shape}:{work}", "gpurt", large[work], precision="fp32", growth=growth)
    assert max(growths.values()) <= MOST_GROWTH, growths
