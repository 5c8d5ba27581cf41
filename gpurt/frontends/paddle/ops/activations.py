"""Activation functions."""

from onnx_ir import Value

from gpurt.frontends.paddle.lowering.builder import END, Builder, Unsupported, rank
from gpurt.frontends.paddle.lowering.layout import per_channel
from gpurt.frontends.paddle.lowering.registry import choose, lowering


@lowering("relu6", any_rank=True)
def relu6(graph: Builder, x: Value, *, threshold: float = 6.0) -> Value:
    return graph.op("Clip", x, 0.0, threshold)


@lowering("desc:brelu pir:hardtanh", any_rank=True)
def hard_tanh(graph: Builder, x: Value, *, t_min: float = 0.0, t_max: float = 24.0) -> Value:
    return graph.op("Clip", x, t_min, t_max)


@lowering("leaky_relu", aliases={"negative_slope": "alpha"}, any_rank=True)
def leaky_relu(graph: Builder, x: Value, *, negative_slope: float = 0.02) -> Value:
    return graph.op("LeakyRelu", x, alpha=float(negative_slope))


@lowering("prelu")
def prelu(graph: Builder, x: Value, alpha: Value, *, mode: str = "all", data_format: str = "NCHW") -> Value:
    if mode == "channel":
        return graph.op("PRelu", x, per_channel(graph, alpha, x, data_format))
    shared = choose("mode", mode, {"all": True, "element": False})
    return graph.op("PRelu", x, graph.reshape(alpha, [1] * min(rank(x), 1)) if shared else alpha)


@lowering("elu", any_rank=True)
def elu(graph: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return graph.op("Elu", x, alpha=float(alpha))


@lowering("celu", any_rank=True)
def celu(graph: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return graph.op("Celu", x, alpha=float(alpha))


@lowering("selu", any_rank=True)
def selu(graph: Builder, x: Value, *, scale: float, alpha: float) -> Value:
    return graph.op("Selu", x, alpha=float(alpha), gamma=float(scale))


@lowering("gelu", any_rank=True)
def gelu(graph: Builder, x: Value, *, approximate: bool = False) -> Value:
    return graph.op("Gelu", x, approximate="tanh" if approximate else "none")


@lowering("desc:hard_sigmoid pir:hardsigmoid", any_rank=True)
def hard_sigmoid(graph: Builder, x: Value, *, slope: float = 0.2, offset: float = 0.5) -> Value:
    return graph.op("HardSigmoid", x, alpha=float(slope), beta=float(offset))


@lowering("desc:hard_swish pir:hardswish", fixed={"threshold": (6,), "scale": (6,), "offset": (3,)}, any_rank=True)
def hard_swish(graph: Builder, x: Value) -> Value:
    return graph.op("HardSwish", x)


@lowering("swish silu", fixed={"beta": (1,)}, any_rank=True)
def swish(graph: Builder, x: Value) -> Value:
    return graph.multiply(x, graph.op("Sigmoid", x))


@lowering("softplus", any_rank=True)
def softplus(graph: Builder, x: Value, *, beta: float = 1.0, threshold: float = 20.0) -> Value:
    scaled = x if beta == 1 else graph.multiply(x, beta)
    smooth = graph.op("Softplus", scaled)
    smooth = smooth if beta == 1 else graph.divide(smooth, beta)
    # From 20 on, softplus and its argument are the same float32.
    return smooth if threshold >= 20 else graph.op("Where", graph.op("Greater", scaled, threshold), x, smooth)


@lowering("mish", aliases={"threshold": "lambda"}, any_rank=True)
def mish(graph: Builder, x: Value, *, threshold: float = 20.0) -> Value:
    if threshold >= 20:
        return graph.op("Mish", x)
    return graph.multiply(x, graph.op("Tanh", softplus(graph, x, threshold=threshold)))


@lowering("logsigmoid", any_rank=True)
def log_sigmoid(graph: Builder, x: Value) -> Value:
    return graph.op("Neg", graph.op("Softplus", graph.op("Neg", x)))


@lowering("softshrink", aliases={"threshold": "lambda"}, any_rank=True)
def soft_shrink(graph: Builder, x: Value, *, threshold: float = 0.5) -> Value:
    return graph.op("Shrink", x, lambd=float(threshold), bias=float(threshold))


@lowering("desc:hard_shrink pir:hardshrink", any_rank=True)
def hard_shrink(graph: Builder, x: Value, *, threshold: float = 0.5) -> Value:
    return graph.op("Shrink", x, lambd=float(threshold))


@lowering("tanh_shrink", any_rank=True)
def tanh_shrink(graph: Builder, x: Value) -> Value:
    return graph.subtract(x, graph.op("Tanh", x))


@lowering("stanh", any_rank=True)
def scaled_tanh(graph: Builder, x: Value, *, scale_a: float, scale_b: float) -> Value:
    return graph.multiply(graph.op("Tanh", graph.multiply(x, scale_a)), scale_b)


@lowering("thresholded_relu", any_rank=True)
def thresholded_relu(graph: Builder, x: Value, *, threshold: float = 1.0, value: float = 0.0) -> Value:
    return graph.op("Where", graph.op("Greater", x, threshold), x, value)


@lowering("softmax", fixed={"data_format": ("AnyLayout", "NCHW")}, any_rank=True)
def softmax(graph: Builder, x: Value, *, axis: int = -1) -> Value:
    return graph.op("Softmax", x, axis=axis)


@lowering("log_softmax", any_rank=True)
def log_softmax(graph: Builder, x: Value, *, axis: int = -1) -> Value:
    return graph.op("LogSoftmax", x, axis=axis)


@lowering("pir:rrelu", any_rank=True)
def randomized_relu(graph: Builder, x: Value, *, lower: float, upper: float, is_test: bool = False) -> Value:
    if not is_test:
        raise Unsupported("random slopes, as in training (call `eval()` before exporting)")
    return graph.op("LeakyRelu", x, alpha=(lower + upper) / 2)


@lowering("maxout")
def maxout(graph: Builder, x: Value, *, groups: int, axis: int = 1) -> Value:
    return graph.op("Max", *(graph.op("Slice", x, [first], [END], [axis], [groups]) for first in range(groups)))


@lowering("pir:swiglu")
def swiglu(graph: Builder, x: Value, y: Value | None = None) -> Value:
    if y is None:
        x, y = graph.ops("Split", 2, x, axis=-1, num_outputs=2)
    return graph.multiply(swish(graph, x), y)
