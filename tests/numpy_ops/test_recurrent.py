"""LSTM, GRU and RNN against ONNX Runtime."""

import numpy as np
import pytest

from tests.numpy_ops.evaluation import assert_matches_onnxruntime, assert_same, normal, run_onnxruntime, run_op

STEPS, BATCH, FEATURES, HIDDEN = 6, 4, 3, 5
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def layer(name, direction, lengths=None):
    """Every input but the peepholes, and the attributes."""
    directions, width = 2 if direction == "bidirectional" else 1, GATES[name] * HIDDEN
    states = list(normal(2 if name == "LSTM" else 1, directions, BATCH, HIDDEN))
    weights = [normal(directions, *shape) / 2 for shape in [(width, FEATURES), (width, HIDDEN), (2 * width,)]]
    inputs = [normal(STEPS, BATCH, FEATURES), *weights, lengths and np.array(lengths, np.int32), *states]
    return inputs, {"direction": direction, "hidden_size": HIDDEN, "outputs": 1 + len(states)}


@pytest.mark.parametrize("name", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, (6, 1, 4, 6), (2, 3, 3, 1), (0, 6, 2, 0)])
def test_lengths_and_initial_states(name, direction, lengths):
    inputs, attributes = layer(name, direction, lengths)
    assert_matches_onnxruntime(name, *inputs, **attributes)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LSTM", {"clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"activations": ["Sigmoid", "Relu", "Tanh", "Sigmoid", "Softsign", "Relu"]}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.4}),
        (
            "GRU",
            {"activations": ["HardSigmoid", "Tanh"] * 2, "activation_alpha": [0.2, 0.3], "activation_beta": [0.5, 0.4]},
        ),
        ("RNN", {"activations": ["Relu", "Tanh"], "clip": 0.9}),
    ],
    ids=str,
)
def test_options(name, options):
    inputs, attributes = layer(name, "bidirectional", (6, 1, 4, 5))
    assert_matches_onnxruntime(name, *inputs, **attributes, **options)


def test_peepholes():
    inputs, attributes = layer("LSTM", "bidirectional", (6, 1, 4, 5))
    assert_matches_onnxruntime("LSTM", *inputs, normal(2, 3 * HIDDEN), **attributes)


@pytest.mark.parametrize("name", GATES)
def test_batch_first_layout(name):
    # ONNX Runtime lacks this layout, which the specification defines as a transposition of the other.
    inputs, attributes = layer(name, "bidirectional", (6, 1, 4, 5))
    history, *final = run_onnxruntime(name, *inputs, **attributes)
    swapped = [inputs[0].swapaxes(0, 1), *inputs[1:5], *(state.swapaxes(0, 1) for state in inputs[5:])]
    expected = [history.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in final)]
    assert_same(run_op(name, *swapped, layout=1, **attributes), expected)


@pytest.mark.parametrize("lengths", [(7, 1, 1, 1), (-1, 1, 1, 1), (1, 1)])
def test_bad_lengths(lengths):
    inputs, attributes = layer("GRU", "forward", lengths)
    with pytest.raises(ValueError, match="sequence length"):
        run_op("GRU", *inputs, **attributes)
