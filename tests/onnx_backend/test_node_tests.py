"""Every node test passes but those listed, and one that has come to pass must leave the list."""

import re
from pathlib import Path

import onnx
import pytest

from tests.onnx_backend.node_tests import failure, load_cases

LISTED_FOR = "1.24."
# These ask most of a kernel's last digits, so they run on the GPU too.
DELICATE = re.compile(r"test_(attention_4d(_causal)?_fp16|logsoftmax_small_log_probability_float(16|32)_axis_-?\d)")


def test_only_the_known_failures_fail(cuda):
    if not onnx.__version__.startswith(LISTED_FOR):
        pytest.skip(f"the list is of the cases of onnx {LISTED_FOR}x")
    lines = Path(__file__).with_name("known_failures.txt").read_text().splitlines()
    known = {line for line in lines if line and not line.startswith("#")}
    runs = [(case, "CPU") for case in load_cases()]
    runs += [(case, "CUDA") for case, _ in runs if DELICATE.fullmatch(case.name)]
    failed = {case.name: error for case, device in runs if (error := failure(case, device)) is not None}
    assert {name: error for name, error in failed.items() if name not in known} == {}
    # A random draw may match by luck.
    assert {name for name in known - failed.keys() if "bernoulli" not in name} == set()
