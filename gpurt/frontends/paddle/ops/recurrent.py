"""Recurrent layers."""

from typing import Any

import numpy as np
from onnx_ir import DataType, Value

from gpurt.frontends.paddle.lowering.builder import Builder, Unsupported, size
from gpurt.frontends.paddle.lowering.registry import choose, lowering

# The ONNX op, and where each of its gates lies in Paddle's weights: LSTM's are i, f, c, o, and GRU's r, z, h.
_CELLS = {"LSTM": ("LSTM", [0, 3, 1, 2]), "GRU": ("GRU", [1, 0, 2]), "RNN_TANH": ("RNN", [0]), "RNN_RELU": ("RNN", [0])}


@lowering("rnn", results="Out DropoutState State", ignored="input_size seed")
def rnn(
    graph: Builder,
    input: Value,
    pre_state: list[Value],
    weight_list: list[Value],
    sequence_length: Value | None = None,
    dropout_state: Value | None = None,
    *,
    mode: str,
    hidden_size: int,
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    is_test: bool = False,
) -> tuple[Value, None, list[Value]]:
    if dropout_prob and num_layers > 1 and not is_test:
        raise Unsupported("dropout in training mode (call `eval()` before exporting)")
    op_type, gates = choose("mode", mode, _CELLS)
    directions = 2 if is_bidirec else 1
    attributes: dict[str, Any] = {"hidden_size": hidden_size, "direction": "bidirectional" if is_bidirec else "forward"}
    if mode == "GRU":
        attributes["linear_before_reset"] = 1
    if mode == "RNN_RELU":
        attributes["activations"] = ["Relu"] * directions
    if size(weight_list[0], 0) not in (None, len(gates) * hidden_size):
        raise ValueError(f"weights of shape {weight_list[0].shape} for a hidden size of {hidden_size}")
    rows = graph.constant(np.arange(len(gates) * hidden_size).reshape(-1, hidden_size)[gates].reshape(-1))
    lengths = sequence_length and graph.cast(sequence_length, DataType.INT32)

    def packed(first: int) -> Value:
        """One kind of weight for each direction of a layer. The list alternates input and hidden weights."""
        return graph.op("Gather", graph.stack(weight_list[first : first + 2 * directions : 2], 0), rows, axis=1)

    x, finals = input, []
    for layer in range(num_layers):
        # All the matrices come first, and then all the biases in the same order.
        matrices = 2 * directions * layer
        biases = matrices + 2 * directions * num_layers
        bias = graph.op("Concat", packed(biases), packed(biases + 1), axis=1) if biases < len(weight_list) else None
        initial = pre_state
        if num_layers > 1:
            initial = [graph.slice(state, 0, layer * directions, (layer + 1) * directions) for state in pre_state]
        operands = (x, packed(matrices), packed(matrices + 1), bias, lengths, *initial)
        steps, *states = graph.ops(op_type, 1 + len(initial), *operands, **attributes)
        if is_bidirec:
            x = graph.reshape(graph.transpose(steps, [0, 2, 1, 3]), [0, 0, 2 * hidden_size])
        else:
            x = graph.squeeze(steps, [1])
        if lengths is not None:
            # An empty sequence keeps its initial state, which ONNX leaves open.
            empty = graph.unsqueeze(graph.op("Equal", lengths, 0), [1])
            states = [graph.op("Where", empty, *pair) for pair in zip(initial, states, strict=True)]
        finals.append(states)
    return x, None, [graph.op("Concat", *layers, axis=0) for layers in zip(*finals, strict=True)]
