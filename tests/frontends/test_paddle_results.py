"""Paddle models give the outputs that Paddle gave. `fixtures/regenerate.py` records those."""

import os
from pathlib import Path

import onnx
import onnx_ir as ir
import pytest

import gpurt
from gpurt.frontends import read_model
from tests.frontends.oracle import assert_close
from tests.frontends.paddle_cases import archived_cases, assert_loads_as_in_paddle, describe, recorded_runs


def outside_cases():
    """The cases in the folders that GPURT_PADDLE_CASES lists, separated as in PATH."""
    roots = [root for root in os.environ.get("GPURT_PADDLE_CASES", "").split(os.pathsep) if root]
    if not roots:
        return [pytest.param(None, marks=pytest.mark.skip(reason="GPURT_PADDLE_CASES is not set"))]
    # A folder with no cases stands for itself, and so fails.
    folders = [file.parent for root in roots for file in sorted(Path(root).glob("*/case.json")) or [Path(root, "_")]]
    return [pytest.param(folder, id=f"{folder.parent.name}/{folder.name}") for folder in folders]


@pytest.mark.parametrize("name", list(archived_cases()))
def test_fixture(paddle_cases, name):
    assert_loads_as_in_paddle(paddle_cases / name)


@pytest.mark.parametrize("folder", outside_cases())
def test_outside_case(folder):
    assert_loads_as_in_paddle(folder)


def test_lowered_model_is_standard_onnx(recogniser):
    model = read_model(recogniser)
    onnx.checker.check_model(ir.to_proto(model.model), full_check=True)
    assert {node.domain for node in model.graph.all_nodes()} == {""}


@pytest.mark.parametrize("name", ["TrainedWithQuantization", "LinearQuantization"])
def test_a_quantised_model_needs_no_calibration(paddle_cases, name):
    folder = paddle_cases / "2.6.2" / name
    inputs, expected = next(recorded_runs(folder, len(describe(folder)["inputs"])))
    results = gpurt.load(folder, device="cpu", precision="int8")(*inputs)
    assert_close(results[0] if isinstance(results, tuple) else results, expected[0], name)
