"""What a size costs on its first visit, on its second (which captures a graph), and from then on."""

import time

import numpy as np
import pytest

import gpurt
from bench import ocr
from bench.agreement import disagreement
from bench.export import exported
from bench.networks import sentences
from gpurt.tools.profiling import timing

VISITS = ("new", "second", "seen")
CHECKED_SIZES = 2


def distinct(random, count, *ranges):
    """Tuples of one number from each range, in random order."""
    chosen = random.choice(np.prod([len(each) for each in ranges]), count, replace=False)
    indices = zip(*np.unravel_index(chosen, [len(each) for each in ranges]), strict=True)
    return [[each[index] for each, index in zip(ranges, row, strict=True)] for row in indices]


def model_and_inputs(workload, count):
    """A model's file, its sizes, and a function from a size to the inputs by position."""
    random = np.random.default_rng(0)
    if workload == "bert_base":
        sizes = distinct(random, count, range(1, 33), range(8, 513))
        return exported(workload), sizes, lambda batch, length: sentences(batch, length, 0).values()
    kind = workload.removeprefix("ocr_")
    if (path := ocr.find(kind)) is None:
        pytest.skip(f"{ocr.VARIABLE} does not name a folder with PP-OCR's ONNX files")
    if kind == "rec":
        return path, distinct(random, count, range(64, 1281)), lambda width: [ocr.pages(kind, (6, 3, 48, width))]
    sides = range(320, 1281, 32)
    return path, distinct(random, count, sides, sides), lambda *size: [ocr.pages(kind, (1, 3, *size))]


def one_call(model, inputs):
    with timing.resident(model, dict(zip((spec.name for spec in model.inputs), inputs, strict=True))) as work:
        start = time.perf_counter()
        (result,) = work.call().values()
        work.synchronize()
        return (time.perf_counter() - start) * 1e3, result


@pytest.mark.parametrize("workload", ["ocr_rec", "ocr_det", "bert_base"])
def test_sweep(workload, device, timed_precision, record, pytestconfig):
    if device == "cpu" and workload != "ocr_rec":
        pytest.skip("too slow on a CPU")
    count = pytestconfig.getoption("--sizes") or (6 if device == "cpu" else 200)
    path, (warm_up, *sizes), inputs_at = model_and_inputs(workload, count + 1)
    # No profile is given, so the first visits pay for the arena's growth too.
    model, cpu = gpurt.load(path, device=device, precision=timed_precision), gpurt.load(path, device="cpu")
    one_call(model, inputs_at(*warm_up))
    expected = {tuple(size): cpu(*inputs_at(*size)) for size in sorted(sizes, key=np.prod)[:CHECKED_SIZES]}
    for visit in VISITS:
        times = []
        for size in sizes:
            milliseconds, result = one_call(model, inputs_at(*size))
            times.append(milliseconds)
            if tuple(size) in expected:
                on_host = result if isinstance(result, np.ndarray) else result.get()
                assert disagreement(on_host, expected[tuple(size)], timed_precision) is None
        record(f"{workload}:{visit}", "gpurt", np.median(times).item(), p99_ms=np.percentile(times, 99).item())
