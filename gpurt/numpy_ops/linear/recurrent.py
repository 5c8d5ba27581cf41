"""LSTM, GRU and plain recurrent layers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ..arguments import attributes_of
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


def _split_bias(b: np.ndarray | None, r: np.ndarray) -> np.ndarray:
    """The input's bias and the state's, each of shape (directions, gates * hidden)."""
    shape = (len(r), 2, r.shape[1])
    return (np.zeros(shape, r.dtype) if b is None else b.reshape(shape)).swapaxes(0, 1)


class _Layer:
    """What LSTM, GRU and RNN share: their attributes, and the loop over time."""

    def __init__(
        self,
        w: np.ndarray,
        r: np.ndarray,
        gates: int,
        defaults: Sequence[str],
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        direction: Direction = "forward",
        hidden_size: int | None = None,
        layout: Literal[0, 1] = 0,
    ) -> None:
        hidden = hidden_size or r.shape[-1]
        expected = (2 if direction == "bidirectional" else 1, gates * hidden, hidden)
        if r.shape != expected or w.shape[:-1] != expected[:2]:
            raise ValueError(
                f"weights of shapes {w.shape} and {r.shape} do not fit a {direction} layer of size {hidden}"
            )
        self.w, self.hidden, self.clip, self.direction, self.layout = w, hidden, clip, direction, layout
        self.activations = _choose_activations(activations, defaults, len(w), activation_alpha, activation_beta)

    def clipped(self, x: np.ndarray) -> np.ndarray:
        return x if self.clip is None else x.clip(-self.clip, self.clip)

    def unroll(
        self,
        cell: Cell,
        x: np.ndarray,
        bias: np.ndarray,
        lengths: np.ndarray | None,
        initial: Sequence[np.ndarray | None],
    ) -> States:
        """Run a cell over time. Returns every hidden state, then the last of each state."""
        if x.ndim != 3:
            raise ValueError(f"expected an input of rank 3, but found shape {x.shape}")
        if self.layout:
            x, initial = x.swapaxes(0, 1), [None if state is None else state.swapaxes(0, 1) for state in initial]
        steps, batch, _ = x.shape
        if lengths is None:
            lengths = np.full(batch, steps)
        check_lengths(lengths, batch=batch, steps=steps)
        shortest, longest = lengths.min(initial=steps), lengths.max(initial=0)
        history = np.zeros((steps, len(self.w), batch, self.hidden), x.dtype)
        final = np.zeros((len(initial), len(self.w), batch, self.hidden), x.dtype)
        for slot, state in zip(final, initial, strict=True):
            if state is not None:
                if state.shape != slot.shape:
                    raise ValueError(f"expected an initial state of shape {slot.shape}, but found {state.shape}")
                slot[...] = state

        for index in range(len(self.w)):
            projected = matmul(x, self.w[index].T)
            projected += bias[index]
            states = tuple(final[:, index])
            for step in reversed(range(longest)) if self.direction == "reverse" or index == 1 else range(longest):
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
        return (history.transpose(2, 0, 1, 3), *final.swapaxes(1, 2)) if self.layout else (history, *final)


@op("LSTM")
@widened
@attributes_of(_Layer)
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
    input_forget: int = 0,
    **attributes: Any,
) -> States:
    layer = _Layer(w, r, 4, ("Sigmoid", "Tanh", "Tanh"), **attributes)
    peephole = None if peepholes is None else peepholes.reshape(len(w), 3, layer.hidden)

    def cell(index: int, projected: np.ndarray, states: States) -> States:
        gate, squash_candidate, squash_memory = layer.activations[index]
        state, memory = states
        sums = (projected + state @ r[index].T).reshape(len(state), 4, layer.hidden).swapaxes(0, 1)
        if peephole is not None:
            sums[0] += peephole[index, 0] * memory
            sums[2] += peephole[index, 2] * memory
        input_gate, output_gate, forget_gate = gate(layer.clipped(sums[:3]))
        if input_forget:
            forget_gate = 1 - input_gate
        memory = forget_gate * memory + input_gate * squash_candidate(layer.clipped(sums[3]))
        if peephole is not None:
            output_gate = gate(layer.clipped(sums[1] + peephole[index, 1] * memory))
        return output_gate * squash_memory(memory), memory

    bias = _split_bias(b, r).sum(0)
    return layer.unroll(cell, x, bias, sequence_lens, (initial_h, initial_c))


@op("GRU")
@widened
@attributes_of(_Layer)
def gru(
    x: np.ndarray,
    w: np.ndarray,
    r: np.ndarray,
    b: np.ndarray | None = None,
    sequence_lens: np.ndarray | None = None,
    initial_h: np.ndarray | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> States:
    layer = _Layer(w, r, 3, ("Sigmoid", "Tanh"), **attributes)
    input_bias, state_bias = _split_bias(b, r)
    gates, candidate = slice(0, 2 * layer.hidden), slice(2 * layer.hidden, None)

    def cell(index: int, projected: np.ndarray, states: States) -> States:
        gate, squash = layer.activations[index]
        (state,) = states

        def recur(value: np.ndarray, part: slice) -> np.ndarray:
            return value @ r[index, part].T + state_bias[index, part]

        opened = gate(layer.clipped(projected[:, gates] + recur(state, gates)))
        update, reset = opened[:, : layer.hidden], opened[:, layer.hidden :]
        recalled = reset * recur(state, candidate) if linear_before_reset else recur(reset * state, candidate)
        return ((1 - update) * squash(layer.clipped(projected[:, candidate] + recalled)) + update * state,)

    return layer.unroll(cell, x, input_bias, sequence_lens, (initial_h,))


@op("RNN")
@widened
@attributes_of(_Layer)
def rnn(
    x: np.ndarray,
    w: np.ndarray,
    r: np.ndarray,
    b: np.ndarray | None = None,
    sequence_lens: np.ndarray | None = None,
    initial_h: np.ndarray | None = None,
    **attributes: Any,
) -> States:
    layer = _Layer(w, r, 1, ("Tanh",), **attributes)

    def cell(index: int, projected: np.ndarray, states: States) -> States:
        return (layer.activations[index][0](layer.clipped(projected + states[0] @ r[index].T)),)

    return layer.unroll(cell, x, _split_bias(b, r).sum(0), sequence_lens, (initial_h,))
