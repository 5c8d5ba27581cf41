"""An LSTM with 8-bit weights."""

import numpy as np

from gpurt.passes.contrib.spelling import Results, Speller, spelling


@spelling("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(op: Speller) -> Results:
    """ONNX Runtime also rounds each step's input and state to 8 bits. Here they stay floats."""

    def widened(index: int, scale: int) -> np.ndarray:
        weight = op.fixed(index)  # [directions, features, gates], where LSTM has the gates first.
        factor, zero = (op.fixed(each).astype(np.float32).reshape(len(weight), 1, -1) for each in (scale, scale + 1))
        return ((weight - zero) * factor).swapaxes(1, 2)

    inputs = (op.value(0), widened(1, 8), widened(2, 10), *op.node.inputs[3:8])
    return list(op.several("LSTM", len(op.node.outputs), *inputs, **op.attributes()))
