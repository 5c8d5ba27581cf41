"""Fake quantisation. As in Paddle's own kernels, quantised values are whole numbers kept in a float tensor.

A scale is the magnitude that the highest of them stands for.
"""

from collections.abc import Sequence

from onnx_ir import Value

from gpurt.frontends.paddle.lowering.builder import Builder, Unsupported, dtype_of, rank
from gpurt.frontends.paddle.lowering.registry import choose, lowering
from gpurt.frontends.paddle.lowering.scope import Site
from gpurt.frontends.paddle.ops.elementwise import round_half_away
from gpurt.graph.quantization import FAKE_QUANTIZED

# The running statistics that training updates.
_TRAINING = "moving_rate window_size InAccum InState Iter"


def _highest(bits: int) -> int:
    return 2 ** (bits - 1) - 1


def _along(graph: Builder, scale: Value, x: Value, axis: int) -> Value:
    """A negative axis means one scale for the whole tensor."""
    return graph.reshape(scale, [] if axis < 0 else [-1] + [1] * (rank(x) - axis - 1))


def _quantize(graph: Builder, x: Value, scale: Value, highest: int, round_type: int) -> Value:
    scale = graph.cast(scale, dtype_of(x))
    # An unused channel has a scale of zero.
    usable = graph.op("Where", graph.op("Greater", scale, 1e-30), scale, 1e-6)
    steps = graph.multiply(graph.op("Reciprocal", usable), highest)
    if choose("round_type", round_type, {0: True, 1: False}):
        rounded = graph.op("Round", graph.multiply(x, steps))
        return graph.op("Clip", rounded, -highest - 1, highest)
    clipped = graph.op("Max", graph.op("Min", x, scale), graph.op("Neg", scale))
    return round_half_away(graph, graph.multiply(clipped, steps))


def _restore(graph: Builder, quantized: Value, scale: Value, highest: float) -> Value:
    graph.main.meta[FAKE_QUANTIZED] = True
    return graph.multiply(graph.cast(quantized, dtype_of(scale)), graph.divide(scale, highest))


def _simulate(graph: Builder, x: Value, scale: Value, bits: int, round_type: int, site: Site) -> Value:
    quantized = _quantize(graph, x, scale, _highest(bits), round_type)
    return _restore(graph, quantized, scale, _highest(bits)) if "dequantize" in site.operation.type else quantized


def _require_inference(is_test: bool) -> None:
    if not is_test:
        raise Unsupported("a scale that is still being learnt (call `eval()` before exporting)")


@lowering("quantize_linear dequantize_linear", ignored=_TRAINING)
def linear_quantization(
    graph: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    in_accum: Value | None = None,
    in_state: Value | None = None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmin: int | None = None,
    qmax: int | None = None,
    round_type: int = 0,
    is_test: bool = True,
    only_observer: bool = False,
    site: Site,
) -> Value:
    """Paddle's kernels never read the zero point."""
    if only_observer:
        return x
    if qmin is not None and qmax is not None and qmin != -qmax - 1:
        raise Unsupported(f"the range {qmin} to {qmax}, which is not an integer type's")
    scale, highest = _along(graph, scale, x, quant_axis), qmax or _highest(bit_length)
    if site.operation.type == "dequantize_linear":
        return _restore(graph, x, scale, highest)
    _require_inference(is_test)
    return _quantize(graph, x, scale, highest, round_type)


@lowering("desc:fake_quantize_abs_max fake_quantize_dequantize_abs_max", results="Out OutScale")
def by_largest(
    graph: Builder, x: Value, *, bit_length: int = 8, round_type: int = 1, site: Site
) -> tuple[Value, Value]:
    scale = graph.op("ReduceMax", graph.op("Abs", x), keepdims=0)
    return _simulate(graph, x, scale, bit_length, round_type, site), graph.reshape(scale, [1])


@lowering("fake_channel_wise_quantize_dequantize_abs_max", results="Out OutScale")
def by_largest_of_channel(
    graph: Builder, x: Value, *, bit_length: int = 8, round_type: int = 1, quant_axis: int = 0, site: Site
) -> tuple[Value, Value]:
    others = [axis for axis in range(rank(x)) if axis != quant_axis]
    scale = graph.op("ReduceMax", graph.op("Abs", x), others, noop_with_empty_axes=1)
    return _simulate(graph, x, scale, bit_length, round_type, site), graph.reshape(scale, [-1])


@lowering(
    "desc:fake_quantize_range_abs_max desc:fake_quantize_moving_average_abs_max "
    "fake_quantize_dequantize_moving_average_abs_max",
    results="Out OutScale",
    ignored=_TRAINING,
)
def by_learnt_scale(
    graph: Builder,
    x: Value,
    in_scale: Value,
    in_accum: Value | None = None,
    in_state: Value | None = None,
    *,
    bit_length: int = 8,
    round_type: int = 1,
    is_test: bool = False,
    site: Site,
) -> tuple[Value, Value]:
    _require_inference(is_test)
    return _simulate(graph, x, graph.reshape(in_scale, []), bit_length, round_type, site), in_scale


@lowering("desc:moving_average_abs_max_scale", ignored=_TRAINING, any_rank=True)
def observe(graph: Builder, x: Value) -> Value:
    return x


@lowering("desc:fake_dequantize_max_abs")
def dequantize(graph: Builder, x: Value, scale: Value, *, max_range: float) -> Value:
    return _restore(graph, x, graph.reshape(scale, []), max_range)


@lowering("desc:fake_channel_wise_dequantize_max_abs")
def dequantize_channels(
    graph: Builder,
    x: Value,
    scales: list[Value],
    *,
    quant_bits: Sequence[int] = (8,),
    quant_axis: int = 0,
    x_num_col_dims: int = 1,
) -> Value:
    """With two scales, x is a layer's result: the first is of the weights' channels, the second of the input."""
    axis = quant_axis if len(scales) == 1 and x_num_col_dims == 1 else x_num_col_dims
    scale, highest = _along(graph, scales[0], x, axis), _highest(quant_bits[0])
    if len(scales) == 2:
        scale, highest = graph.multiply(scale, graph.reshape(scales[1], [])), highest * _highest(quant_bits[1])
    return _restore(graph, x, scale, highest)
