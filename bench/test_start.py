"""How long a fresh process takes to load a model, with an empty cache and with a full one."""

import pytest

from bench import ocr
from bench.export import exported
from bench.networks import HEADLINE, NETWORKS
from bench.starts import first_results, warm_loads

NAMES = [*HEADLINE, "ocr_det", "ocr_rec"]


def model_file(name):
    if name in NETWORKS:
        return exported(name)
    return ocr.find(name.removeprefix("ocr_")) or pytest.skip(f"{ocr.VARIABLE} names no folder of PP-OCR's ONNX files")


@pytest.mark.parametrize("name", NAMES)
def test_first_result(name, gpu, timed_precision, record):
    path = model_file(name)
    if name in NETWORKS:
        inputs = NETWORKS[name].inputs(1, NETWORKS[name].size, 0).values()
    else:
        inputs = [ocr.pages(kind := name.removeprefix("ocr_"), ocr.SHAPES[kind][0])]
    for cache, milliseconds, _ in first_results(path, inputs, gpu, timed_precision):
        record(f"{name}:{cache}", "gpurt", milliseconds)


@pytest.mark.parametrize("name", NAMES)
def test_warm_load(name, device, timed_precision, record):
    pytest.importorskip("onnxruntime")
    ours, theirs = warm_loads(model_file(name), device, timed_precision)
    record(f"{name}:load", "gpurt", ours)
    record(f"{name}:load", "onnxruntime_cpu", theirs)
    assert ours <= theirs
