"""What can be counted with no GPU, and stands in for time: launches, how full they are, spills and kernels."""

import json
import subprocess
import sys

import onnx
import pytest

from bench.test_start import model_file

# The shape of each input, and the most launches: in all, and on under half of an H100's multiprocessors.
LIMITS = {
    "resnet50": ("1x3x224x224", 53, 10),
    "mobilenet_v2": ("1x3x224x224", 40, 15),
    "bert_base": ("1x128", 68, 14),
    "ocr_rec": ("6x3x48x320", 60, 12),
}
_MULTIPROCESSORS = 132


@pytest.mark.parametrize("name", LIMITS)
def test_launches(name):
    path, (shape, most, most_narrow) = model_file(name), LIMITS[name]
    shapes = [f"--shape={each.name}={shape}" for each in onnx.load(path).graph.input]
    command = [sys.executable, "-m", "gpurt", "inspect", path, "--target=sm_90", "--precision=fp16", "--json", *shapes]
    launches = json.loads(subprocess.check_output(command))["launches"]
    narrow = sum(2 * launch["blocks"] < _MULTIPROCESSORS for launch in launches)
    print(f"{name}: {len(launches)} launches, {narrow} on under half of the multiprocessors")
    assert len(launches) <= most and narrow <= most_narrow
    assert not any(launch["spill_bytes"] for launch in launches)
