import numpy as np

from tests.cases.table import case
from tests.emulator import TURING

SIZES = ({"t": 6, "n": 3}, {"t": 1, "n": 1})
FEATURES = 16


def weights(g, gates, hidden, directions=1):
    rows = (directions, gates * hidden)
    return (
        g.weight(*rows, FEATURES, fan_in=FEATURES),
        g.weight(*rows, hidden, fan_in=hidden),
        g.normal(directions, 2 * gates * hidden, scale=0.3),
    )


def lengths(g):
    """The first sequence fills all the steps, and the second is empty."""

    def fill(random, shape, sizes):
        return np.array([sizes["t"], 0, sizes["t"] // 2])[: shape[0]]

    return g.input("n", dtype=np.int32, fill=fill)


@case(*SIZES, precisions=("fp32", "fp16"))
def lstm_as_in_a_text_recogniser(g):
    x = g.Transpose(g.input("n", "t", FEATURES), perm=[1, 0, 2])
    history = g.LSTM(x, *weights(g, 4, 48, 2), hidden_size=48, direction="bidirectional")
    return g.Reshape(g.Transpose(history, perm=[0, 2, 1, 3]), [0, 0, -1])


@case(*SIZES, launches=3)
def lstm_with_states_and_lengths(g):
    x, states = g.input("t", "n", FEATURES), [g.input(2, "n", 13) for _ in range(2)]
    return g.LSTM(x, *weights(g, 4, 13, 2), lengths(g), *states, hidden_size=13, direction="bidirectional", outputs=3)


@case({"t": 3, "n": 2}, gpu=TURING)
def lstm_too_large_for_registers_and_shared_memory(g):
    return g.LSTM(g.input("t", "n", FEATURES), *weights(g, 4, 130), hidden_size=130, clip=0.7, outputs=3)[1:]


@case(*SIZES)
def gru_linear_before_reset(g):
    x, state = g.input("t", "n", FEATURES), g.input(1, "n", 20)
    options = {"hidden_size": 20, "direction": "reverse", "linear_before_reset": 1}
    return g.GRU(x, *weights(g, 3, 20), lengths(g), state, outputs=2, **options)


@case(*SIZES)
def gru_reset_first(g):
    return g.GRU(g.input("t", "n", FEATURES), *weights(g, 3, 20), hidden_size=20, outputs=2)


@case(*SIZES)
def plain_cells_without_bias(g):
    x, (w, r, _) = g.input("t", "n", FEATURES), weights(g, 1, 7)
    return [g.RNN(x, w, r, hidden_size=7, activations=[name]) for name in ("Tanh", "Relu")]


@case({"t": 3, "n": 2}, host_ops=("LSTM",))
def lstm_with_peepholes(g):
    x = g.input("t", "n", FEATURES)
    return g.LSTM(x, *weights(g, 4, 5), None, None, None, g.normal(1, 15), hidden_size=5)
