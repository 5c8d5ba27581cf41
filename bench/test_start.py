"""The time from `load` to the first result in a fresh process, with an empty cache of kernels and with a full one."""

import pytest

from bench import ocr
from bench.export import exported
from bench.networks import HEADLINE, NETWORKS
from bench.starts import first_results


@pytest.mark.parametrize("name", [*HEADLINE, "ocr_det", "ocr_rec"])
def test_first_result(name, gpu, timed_precision, record):
    if name in NETWORKS:
        path, inputs = exported(name), NETWORKS[name].inputs(1, NETWORKS[name].size, 0).values()
    elif (path := ocr.find(kind := name.removeprefix("ocr_"))) is not None:
        inputs = [ocr.pages(kind, ocr.SHAPES[kind][0])]
    else:
        pytest.skip(f"{ocr.VARIABLE} does not name a folder with PP-OCR's ONNX files")
    for cache, milliseconds, _ in first_results(path, inputs, gpu, timed_precision):
        record(f"{name}:{cache}", "gpurt", milliseconds)
