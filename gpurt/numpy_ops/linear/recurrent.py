"""LSTM, GRU and plain recurrent layers."""

import functools
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from ..dtypes import widened
from ..elementwise import activations as functions
from ..elementwise import rectifiers
from ..movement.copies import check_lengths
from ..registry import op
from .matmul import matmul

Direction = Literal["forward", "reverse", "bidirectional"]
Activation = Callable[[np.ndarray], np.ndarray]
States = tuple[np.ndarray, ...]
# (index of the direction, this step's input times its weights, states) -> new states, the hidden one first.
Cell = Callable[[int, np.ndarray, States], States]

# Each function, with the parameters that it takes from activation_alpha and activation_beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., np.ndarray], tuple[str, ...]]] = {
    "relu": (rectifiers.relu, ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "affine": (lambda x, alpha=1.0, beta=0.0: alpha * x + beta, ("alpha", "beta")),
    "leakyrelu": (rectifiers.leaky_relu, ("alpha",)),
    "thresholdedrelu": (rectifiers.thresholded_relu, ("alpha",)),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x), ("alpha", "beta")),
    "hardsigmoid": (functions.hard_sigmoid, ("alpha", "beta")),
    "elu": (rectifiers.elu, ("alpha",)),
    "softsign": (functions.softsign, ()),
    "softplus": (functions.softplus, ()),
}


def _choose_activations(
    names: Sequence[str], defaults: Sequence[str], directions: int, alphas: Sequence[float], betas: Sequence[float]
) -> list[list[Activation]]:
    """The functions of each direction. Alphas and betas go, in order, to those functions that take one."""
    names = names or list(defaults) * directions
    if len(names) < len(defaults) * directions:
        raise ValueError(f"expected {len(defaults) * directions} activations, but found {list(names)}")
    remaining = {"alpha": list(alphas), "beta": list(betas)}
    chosen: list[Activation] = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise ValueError(f"{name!r} is not a recurrent activation")
        function, keys = _ACTIVATIONS[name.lower()]
        chosen.append(functools.partial(function, **{key: remaining[key].pop(0) for key in keys if remaining[key]}))
    return [chosen[index * len(defaults) : (index + 1) * len(defaults)] for index in range(directions)]


def _check_weights(w: np.ndarray, r: np.ndarray, gates: int, direction: Direction, hidden_size: int | None) -> int:
    hidden = hidden_size or r.shape[-1]
    expected = (2 if direction == "bidirectional" else 1, gates * hidden, hidden)
    if r.shape != expected or w.shape[:-1] != expected[:2]:
        raise ValueError(f"weights of shapes {w.shape} and {r.shape} do not fit a {direction} layer of size {hidden}")
    return hidden


def _split_bias(b: np.ndarray | None, r: np.ndarray) -> np.ndarray:
    """The input's bias and the state's, each of shape (directions, gates * hidden)."""
    shape = (len(r), 2, r.shape[1])
    return (np.zeros(shape, r.dtype) if b is None else b.reshape(shape)).swapaxes(0, 1)


def _clipped(x: np.ndarray, clip: float | None) -> np.ndarray:
    return x if clip is None else x.clip(-clip, clip)


def _unroll(
    cell: Cell,
    x: np.ndarray,
    w: np.ndarray,
    bias: np.ndarray,
    lengths: np.ndarray | None,
    initial: Sequence[np.ndarray | None],
    hidden: int,
    direction: Direction,
    layout: int,
) -> States:
    """Run a cell over time. Returns every hidden state, then the last of each state."""
    if x.ndim != 3:
        raise ValueError(f"expected an input of rank 3, but found shape {x.shape}")
    if layout:
        x, initial = x.swapaxes(0, 1), [None if state is None else state.swapaxes(0, 1) for state in initial]
    steps, batch, _ = x.shape
    if lengths is None:
        lengths = np.full(batch, steps)
    check_lengths(lengths, batch=batch, steps=steps)
    shortest, longest = lengths.min(initial=steps), lengths.max(initial=0)
    history = np.zeros((steps, len(w), batch, hidden), x.dtype)
    final = np.zeros((len(initial), len(w), batch, hidden), x.dtype)
    for slot, state in zip(final, initial, strict=True):
        if state is not None:
            if state.shape != slot.shape:
                raise ValueError(f"expected an initial state of shape {slot.shape}, but found {state.shape}")
            slot[...] = state

    for index in range(len(w)):
        projected = matmul(x, w[index].T)
        projected += bias[index]
        states = tuple(final[:, index])
        for step in reversed(range(longest)) if direction == "reverse" or index == 1 else range(longest):
            updated = cell(index, projected[step], states)
            if step < shortest:
                states, history[step, index] = updated, updated[0]
            else:
                # Past its end a sequence holds its state, so a backward pass starts at its own last element.
                active = (step < lengths)[:, None]
                states = tuple(np.where(active, new, old) for new, old in zip(updated, states, strict=True))
                history[step, index] = np.where(active, updated[0], 0)
        final[:, index] = states
    # ONNX leaves the last state of an empty sequence open; ONNX Runtime gives zeros.
    final[:, :, lengths == 0] = 0
    return (history.transpose(2, 0, 1, 3), *final.swapaxes(1, 2)) if layout else (history, *final)


@op("LSTM")
@widened
def lstm(
    x: np.ndarray,
    w: np.ndarray,
    r: np.ndarray,
    b: np.ndarray | None = None,
    sequence_lens: np.ndarray | None = None,
    initial_h: np.ndarray | None = None,
    initial_c: np.ndarray | None = None,
    peepholes: np.ndarray | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: Literal[0, 1] = 0,
) -> States:
    hidden = _check_weights(w, r, 4, direction, hidden_size)
    chosen = _choose_activations(activations, ("Sigmoid", "Tanh", "Tanh"), len(w), activation_alpha, activation_beta)
    peephole = None if peepholes is None else peepholes.reshape(len(w), 3, hidden)

    def cell(index: int, projected: np.ndarray, states: States) -> States:
        gate, squash_candidate, squash_memory = chosen[index]
        state, memory = states
        sums = (projected + state @ r[index].T).reshape(len(state), 4, hidden).swapaxes(0, 1)
        if peephole is not None:
            sums[0] += peephole[index, 0] * memory
            sums[2] += peephole[index, 2] * memory
        input_gate, output_gate, forget_gate = gate(_clipped(sums[:3], clip))
        if input_forget:
            forget_gate = 1 - input_gate
        memory = forget_gate * memory + input_gate * squash_candidate(_clipped(sums[3], clip))
        if peephole is not None:
            output_gate = gate(_clipped(sums[1] + peephole[index, 1] * memory, clip))
        return output_gate * squash_memory(memory), memory

    bias = _split_bias(b, r).sum(0)
    return _unroll(cell, x, w, bias, sequence_lens, (initial_h, initial_c), hidden, direction, layout)


@op("GRU")
@widened
def gru(
    x: np.ndarray,
    w: np.ndarray,
    r: np.ndarray,
    b: np.ndarray | None = None,
    sequence_lens: np.ndarray | None = None,
    initial_h: np.ndarray | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> States:
    hidden = _check_weights(w, r, 3, direction, hidden_size)
    chosen = _choose_activations(activations, ("Sigmoid", "Tanh"), len(w), activation_alpha, activation_beta)
    input_bias, state_bias = _split_bias(b, r)
    gates, candidate = slice(0, 2 * hidden), slice(2 * hidden, None)

    def cell(index: int, projected: np.ndarray, states: States) -> States:
        gate, squash = chosen[index]
        (state,) = states

        def recur(value: np.ndarray, part: slice) -> np.ndarray:
            return value @ r[index, part].T + state_bias[index, part]

        opened = gate(_clipped(projected[:, gates] + recur(state, gates), clip))
        update, reset = opened[:, :hidden], opened[:, hidden:]
        recalled = reset * recur(state, candidate) if linear_before_reset else recur(reset * state, candidate)
        return ((1 - update) * squash(_clipped(projected[:, candidate] + recalled, clip)) + update * state,)

    return _unroll(cell, x, w, input_bias, sequence_lens, (initial_h,), hidden, direction, layout)


@op("RNN")
@widened
def rnn(
    x: np.ndarray,
    w: np.ndarray,
    r: np.ndarray,
    b: np.ndarray | None = None,
    sequence_lens: np.ndarray | None = None,
    initial_h: np.ndarray | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
) -> States:
    hidden = _check_weights(w, r, 1, direction, hidden_size)
    chosen = _choose_activations(activations, ("Tanh",), len(w), activation_alpha, activation_beta)

    def cell(index: int, projected: np.ndarray, states: States) -> States:
        return (chosen[index][0](_clipped(projected + states[0] @ r[index].T, clip)),)

    return _unroll(cell, x, w, _split_bias(b, r).sum(0), sequence_lens, (initial_h,), hidden, direction, layout)
