"""Normalisation."""

from onnx_ir import DataType, Value

from gpurt.frontends.paddle.lowering.builder import Builder, Unsupported, dtype_of, rank
from gpurt.frontends.paddle.lowering.layout import channels_first, per_channel, restore_format
from gpurt.frontends.paddle.lowering.registry import lowering


def _affine(graph: Builder, x: Value, scale: Value | None, bias: Value | None, dtype: DataType) -> list[Value]:
    """The scale and bias of each channel, which ONNX requires and Paddle does not."""
    return [
        graph.full(graph.length(x, 1), neutral, dtype) if given is None else graph.cast(given, dtype)
        for given, neutral in ((scale, 1), (bias, 0))
    ]


@lowering("batch_norm sync_batch_norm", results="Y", ignored="momentum MomentumTensor")
def batch_norm(
    graph: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> Value:
    if not use_global_stats and (trainable_statistics or not is_test):
        raise Unsupported("statistics of the batch, as in training (call `eval()` before exporting)")
    x = channels_first(graph, x, data_format)
    affine = _affine(graph, x, scale, bias, dtype_of(mean))
    result = graph.op("BatchNormalization", x, *affine, mean, variance, epsilon=float(epsilon))
    return restore_format(graph, result, data_format)


@lowering("layer_norm", results="Y")
def layer_norm(
    graph: Builder,
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Value:
    axis = begin_norm_axis - rank(x) if begin_norm_axis >= 0 else begin_norm_axis

    def shaped(flat: Value) -> Value:
        flat = graph.cast(flat, dtype_of(x))
        return flat if axis == -1 else graph.reshape(flat, graph.shape(x, axis))

    if scale is None:
        scale = graph.full(graph.shape(x, axis), 1, dtype_of(x))
    return graph.op("LayerNormalization", x, shaped(scale), bias and shaped(bias), axis=axis, epsilon=float(epsilon))


@lowering("instance_norm", results="Y", ignored="momentum")
def instance_norm(
    graph: Builder, x: Value, scale: Value | None = None, bias: Value | None = None, *, epsilon: float = 1e-5
) -> Value:
    return graph.op("InstanceNormalization", x, *_affine(graph, x, scale, bias, dtype_of(x)), epsilon=float(epsilon))


@lowering("group_norm", results="Y")
def group_norm(
    graph: Builder,
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> Value:
    x = channels_first(graph, x, data_format)
    affine = _affine(graph, x, scale, bias, dtype_of(x))
    result = graph.op("GroupNormalization", x, *affine, num_groups=groups, epsilon=float(epsilon))
    # ONNX has no inference rule for this op.
    result.type, result.shape = x.type, x.shape
    return restore_format(graph, result, data_format)


@lowering("affine_channel")
def affine_channel(graph: Builder, x: Value, scale: Value, bias: Value, *, data_format: str = "NCHW") -> Value:
    scaled = graph.multiply(x, per_channel(graph, scale, x, data_format))
    return graph.add(scaled, per_channel(graph, bias, x, data_format))


@lowering("desc:norm")
def l2_normalize(graph: Builder, x: Value, *, axis: int, epsilon: float = 1e-10) -> Value:
    return graph.divide(x, graph.op("Sqrt", graph.add(graph.op("ReduceSumSquare", x, [axis]), epsilon)))


@lowering("desc:lrn")
def local_response_norm(
    graph: Builder, x: Value, *, n: int, k: float, alpha: float, beta: float, data_format: str = "NCHW"
) -> Value:
    # ONNX divides alpha by the window's size, and Paddle does not.
    result = graph.op("LRN", channels_first(graph, x, data_format), size=n, bias=k, alpha=alpha * n, beta=beta)
    return restore_format(graph, result, data_format)
