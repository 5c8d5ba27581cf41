"""What a size costs on its first visit, on its second, and from then on."""

import pytest

import gpurt
from bench import ocr, sweeps, targets
from bench.export import exported


@pytest.mark.parametrize("workload", targets.SWEPT)
def test_sweep(workload, device, timed_precision, record, pytestconfig):
    if device == "cpu" and workload != "ocr_rec":
        pytest.skip("too slow on a CPU")
    path = ocr.find(workload.removeprefix("ocr_")) if workload.startswith("ocr_") else exported(workload)
    if path is None:
        pytest.skip(f"{ocr.VARIABLE} does not name a folder with PP-OCR's ONNX files")
    count = pytestconfig.getoption("--sizes") or (6 if device == "cpu" else 200)
    sweep = sweeps.Sweep(workload, gpurt.load(path, device, timed_precision), gpurt.load(path, "cpu"), count)
    for visit, median, percentile_99 in sweep.visits():
        record(f"{workload}:{visit}", "gpurt", median, p99_ms=percentile_99)
