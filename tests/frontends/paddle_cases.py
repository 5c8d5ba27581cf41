"""Folders that hold a Paddle model, inputs for it, and the outputs that Paddle gave."""

import json
import tarfile
from pathlib import Path

import numpy as np

import gpurt
from tests.frontends.oracle import assert_close

ARCHIVES = sorted((Path(__file__).parent / "fixtures").glob("paddle-*.tar.xz"))


def version_of(archive):
    return archive.name.removeprefix("paddle-").removesuffix(".tar.xz")


def archived_cases():
    """Each as `version/name`."""
    for path in ARCHIVES:
        with tarfile.open(path) as archive:
            names = [Path(name) for name in archive.getnames()]
        yield from (f"{version_of(path)}/{name.parent}" for name in names if name.name == "case.json")


def recorded_runs(folder, input_count):
    for path in sorted(folder.glob("run*.npz")):
        with np.load(path) as arrays:
            inputs = [arrays[f"in{index}"] for index in range(input_count)]
            yield inputs, [arrays[f"out{index}"] for index in range(len(arrays) - input_count)]


def describe(folder):
    return json.loads((folder / "case.json").read_text())


def assert_loads_as_in_paddle(folder, source=None):
    """The model at `source`, or else in the folder, gives the outputs that the folder records."""
    case, source = describe(folder), source or folder
    if "functions" in case:
        # Each function of a saved layer is a model of its own, and gives one of the outputs.
        prefixes = [case["jit_prefix"] + ("" if name == "forward" else f".{name}") for name in case["functions"]]
        models = [gpurt.load(folder / prefix, device="cpu") for prefix in prefixes]
    else:
        models = [gpurt.load(source, device="cpu")]
        assert [spec.name for spec in models[0].inputs] == case["inputs"]
        assert [spec.name for spec in models[0].outputs] == case["outputs"]
    runs = list(recorded_runs(folder, len(case["inputs"])))
    assert runs
    for number, (inputs, expected) in enumerate(runs):
        results = [model(*inputs) for model in models]
        outputs = [output for result in results for output in (result if isinstance(result, tuple) else [result])]
        for index, pair in enumerate(zip(outputs, expected, strict=True)):
            assert_close(*pair, f"run {number}, output {index}")
