"""One layer of an LSTM or a GRU, with weights as `torch.nn.LSTM` and `torch.nn.GRU` hold them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt.ops.defining import Array, fixed_shape, floats, op
from gpurt.tracing.array import emit_all, lift
from gpurt.tracing.trace import refusal


def _run(
    op_type: str,
    gate_order: Sequence[int],
    x: Array,
    parameters: Sequence[Array | None],
    states: Sequence[Array | None],
    lengths: Array | None,
    batch_first: bool,
    **attributes: Any,
) -> list[Array]:
    floats(x, *parameters, *states, rank=3)
    has_directions = parameters[0] is not None and parameters[0].ndim == 3

    def in_onnx_order(parameter: Array) -> Array:
        shape = fixed_shape(parameter)
        directions, rows, *rest = shape if has_directions else [1, *shape]
        if rows % len(gate_order) or directions not in (1, 2):
            raise refusal(
                f"expected {len(gate_order)} gates in 1 or 2 directions, but found {shape}", "Check the weights"
            )
        by_gate = parameter.reshape(directions, len(gate_order), rows // len(gate_order), *rest)
        return np.concatenate([by_gate[:, gate] for gate in gate_order], axis=1)

    of_input, of_state = map(in_onnx_order, parameters[:2])
    biases = [each if each is None else in_onnx_order(each) for each in parameters[2:]]
    directions, rows, hidden = fixed_shape(of_state)
    bias = None
    if any(each is not None for each in biases):
        bias = np.concatenate([np.zeros((directions, rows), x.dtype) if each is None else each for each in biases], 1)
    x.trace.fix(x.dims[2])
    history, *last = emit_all(
        op_type,
        1 + len(states),
        x.swapaxes(0, 1) if batch_first else x,
        of_input,
        of_state,
        bias,
        None if lengths is None else lengths.astype(np.int32),
        *states,
        hidden_size=hidden,
        direction="forward" if directions == 1 else "bidirectional",
        **attributes,
    )
    history = history.transpose((2, 0, 1, 3) if batch_first else (0, 2, 1, 3))
    return [history.reshape(*history.shape[:2], directions * hidden), *last]


@op
def lstm(
    x: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None = None,
    bias_hh: Array | None = None,
    hx: Sequence[Array] | None = None,
    *,
    lengths: Array | None = None,
    batch_first: bool = False,
) -> tuple[Array, tuple[Array, Array]]:
    """Gives (output, (h, c)) for x of [steps, batch, features]. Stack two directions' weights for both directions."""
    states = [None, None] if hx is None else [lift(x.trace, each) for each in hx]
    parameters = (weight_ih, weight_hh, bias_ih, bias_hh)
    output, state, memory = _run("LSTM", (0, 3, 1, 2), x, parameters, states, lengths, batch_first)
    return output, (state, memory)


@op
def gru(
    x: Array,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None = None,
    bias_hh: Array | None = None,
    hx: Array | None = None,
    *,
    lengths: Array | None = None,
    batch_first: bool = False,
) -> tuple[Array, Array]:
    """Gives (output, h) for x of [steps, batch, features]. Stack two directions' weights for both directions."""
    parameters = (weight_ih, weight_hh, bias_ih, bias_hh)
    output, state = _run("GRU", (1, 0, 2), x, parameters, [hx], lengths, batch_first, linear_before_reset=1)
    return output, state
