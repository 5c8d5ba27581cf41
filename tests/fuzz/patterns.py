"""What the passes rewrite, each with near misses that they must leave alone or still get right."""

import math

import numpy as np

from tests.fuzz.drawing import OPEN_SIZES, Tensor


def gelu(d, x):
    g, root = d.g, math.sqrt(2) if d.chance(0.8) else 1.5
    scaled = g.Div(x.name, d.scalar(root, x.rank)) if d.chance() else d.either_order("Mul", x.name, 1 / root)
    gate = d.either_order("Add", d.maybe_exposed(g.Erf(d.maybe_exposed(scaled))), d.pick(1.0, 1.0, 1.0, 2.0))
    factors = [gate, x.name if d.chance(0.85) else g.Relu(x.name), d.pick(0.5, 0.5, 0.5, 0.25)]
    d.random.shuffle(factors)
    return Tensor(d.either_order("Mul", d.either_order("Mul", *factors[:2]), factors[2]), x.shape)


def layer_norm(d, x):
    g, trailing = d.g, list(range(-d.random.randint(1, min(x.rank, 2)), 0))

    def mean(name):
        axes = trailing if d.chance(0.85) else [d.axis(x)]
        return d.maybe_exposed(g.ReduceMean(name, axes))

    centred = d.either_order("Sub", x.name, mean(x.name)) if d.chance(0.2) else g.Sub(x.name, mean(x.name))
    base = d.maybe_exposed(centred) if d.chance(0.9) else x.name
    square = g.Pow(base, d.pick(2.0, 2.0, 2, 4.0)) if d.chance() else g.Mul(base, base)
    # A large epsilon, because a small one would magnify rounding errors wherever a row is constant.
    result = d.maybe_exposed(g.Div(centred, g.Sqrt(g.Add(*d.random.sample([mean(square), d.scalar(0.1, x.rank)], 2)))))
    for op_type in d.pick((), ("Mul",), ("Add",), ("Mul", "Add"), ("Mul", "Add"), ("Add", "Mul")):
        result = d.either_order(op_type, result, d.constant_into(x.shape))
    return Tensor(result, x.shape)


def _scaled(d, name):
    if d.chance(0.6):
        return name
    factor = d.scalar(d.pick(0.5, 2, 0.25, -0.5), 3)
    return d.maybe_exposed(d.g.Div(name, factor)) if d.chance() else d.either_order("Mul", name, factor)


def _masked(d, scores, shape):
    match d.random.randrange(5):
        case 0:
            return d.either_order("Add", scores, d.input_into(shape))
        case 1:
            return d.either_order("Add", scores, d.constant_into(shape))
        case 2 | 3:
            fill = d.pick(float(np.finfo(np.float32).min), -np.inf, -np.inf, -1e30, -1e4, -1.0)
            choices = (scores, fill) if d.chance() else (fill, scores)
            return d.maybe_exposed(d.g.Where(d.input_into(shape, dtype=bool), *choices))
    return scores


def attention(d, x):
    if x.rank not in (3, 4) or not isinstance(x.shape[-1], int) or not 0 < x.shape[-1] <= 32:
        return None
    g, (*batch, queries, _) = d.g, x.shape
    similar = [y for y in d.tensors if y.shape[:-2] == x.shape[:-2] and y.rank == x.rank and y.shape[-1] == x.shape[-1]]
    source = d.pick(x, *similar)
    if d.chance(0.4):  # Of its own, and perhaps shared by the heads or the batch.
        shared = [size if (isinstance(size, int) or size in OPEN_SIZES) and d.chance(0.7) else 1 for size in batch]
        source = d.input(*shared, d.any_size(), x.shape[-1])
    is_input = all(isinstance(size, int) or size in OPEN_SIZES for size in source.shape)
    value = d.input(*source.shape) if is_input and d.chance() else source
    query, key = (g.Tanh(each.name) if d.chance(0.3) else each.name for each in (x, source))
    if d.chance(0.2):
        scores = g.Einsum(_scaled(d, query), key, equation="...qd,...kd->...qk")
    else:
        key = g.Transpose(key, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        scores = g.MatMul(_scaled(d, query), _scaled(d, key))
    scores = _scaled(d, d.maybe_exposed(scores))
    scores = _masked(d, scores, (*batch, queries, source.shape[-2]))
    weights = d.maybe_exposed(g.Softmax(g.Mul(scores, 0.5) if d.chance(0.1) else scores, axis=d.pick(-1, -1, -1, -2)))
    if d.chance(0.2):
        weights = g.Where(g.IsNaN(weights), 0.0, weights)
    return Tensor(g.MatMul(weights, value.name), x.shape)


def projections(d, x):
    """Several products of one input, each split into heads."""
    if x.rank > 3 or not isinstance(width := x.shape[-1], int) or not 0 < width <= 32:
        return None
    parts = []
    for _ in range(d.pick(2, 3)):
        name = d.maybe_exposed(d.g.MatMul(x.name, d.g.weight(width, 8, fan_in=width)))
        if d.chance(0.7):
            name = d.either_order(d.pick("Add", "Add", "Sub"), name, d.constant_into((*x.shape[:-1], 8)))
        parts.append(d.g.Reshape(name, [0] * (x.rank - 1) + [2, 4]))
    return Tensor(d.g.Sum(*parts), (*x.shape[:-1], 2, 4))


def product_behind_views(d, x):
    """A linear layer on flattened rows, then elementwise ops on its result reshaped or transposed."""
    if x.rank < 2 or not isinstance(width := x.shape[-1], int) or not 0 < width <= 64:
        return None
    g, shape, flattens = d.g, (*x.shape[:-1], 8), d.chance()
    name = g.MatMul(g.Flatten(x.name, axis=-1) if flattens else x.name, g.weight(width, 8, fan_in=width))
    name = d.either_order("Add", name, g.normal(8)) if d.chance() else name
    if flattens:
        name = g.Reshape(name, g.Concat(g.Shape(x.name, end=-1), [8], axis=0), allowzero=1)
    if d.chance(0.7):
        order = d.random.sample(range(x.rank), x.rank)
        name, shape = g.Transpose(name, perm=order), tuple(shape[axis] for axis in order)
    for _ in range(d.pick(1, 2)):
        name = d.either_order(d.pick("Sub", "Mul"), name, d.pick(d.constant_into, d.input_into)(shape))
    return Tensor(g.Tanh(name), shape)


def _window(d, count):
    kernel = [d.pick(1, 2, 3) for _ in range(count)]
    attributes = {"kernel_shape": kernel, "strides": [d.pick(1, 1, 2) for _ in kernel]}
    # Enough padding for one window. With less, ONNX Runtime may pool to nothing where gpurt refuses the size.
    before = [d.random.randrange(size) for size in kernel]
    spare = (size - stride - pad for size, stride, pad in zip(kernel, attributes["strides"], before, strict=True))
    return attributes | {
        "pads": before + [max(pad, d.random.randrange(size)) for pad, size in zip(spare, kernel, strict=True)]
    }


def convolution(d, x):
    if x.rank not in (3, 4) or not isinstance(channels := x.shape[1], int) or not 0 < channels <= 32:
        return None
    g, window, groups = d.g, _window(d, x.rank - 2), d.pick(1, 1, channels)
    filters = groups * d.pick(1, 2, 3)
    bias, kernel = g.normal(filters) if d.chance() else None, window["kernel_shape"]
    if d.chance(0.25):
        weight = g.weight(channels, filters // groups, *kernel, fan_in=channels * math.prod(kernel))
        name = g.ConvTranspose(x.name, weight, bias, group=groups, **window)
    else:
        name = g.Conv(x.name, g.weight(filters, channels // groups, *kernel), bias, group=groups, **window)
    shape = (x.shape[0], filters, *(d.new_size() for _ in kernel))
    for _ in range(d.random.randrange(3)):
        match d.random.randrange(3):
            case 0:
                statistics = [g.normal(filters) for _ in range(4)]
                name = g.BatchNormalization(d.maybe_exposed(name), *statistics[:3], 1 + np.abs(statistics[3]))
            case 1:
                name = g.Div(d.maybe_exposed(name), np.asarray(1 + np.abs(d.constant_into(shape))))
            case _:
                name = d.either_order(d.pick("Add", "Sub", "Mul"), name, d.constant_into(shape))
    return Tensor(name, shape)


def pooling(d, x):
    if x.rank not in (3, 4):
        return None
    name = getattr(d.g, d.pick("MaxPool", "AveragePool"))(x.name, ceil_mode=d.pick(0, 1), **_window(d, x.rank - 2))
    return Tensor(name, (*x.shape[:2], *(d.new_size() for _ in x.shape[2:])))


def resize(d, x):
    if x.rank != 4:
        return None
    attributes = {
        "mode": d.pick("nearest", "linear"),
        "nearest_mode": d.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "coordinate_transformation_mode": d.pick("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"),
    }
    if d.chance():
        target = (None, [1.0, 1.0, d.pick(2.0, 0.5, 1.02), d.pick(1.0, 0.7, 1.5)])
    else:
        target = (None, None, d.g.Concat(d.g.Shape(x.name, end=2), d.size_of(x, 3), [d.pick(2, 10)], axis=0))
    return Tensor(d.g.Resize(x.name, *target, **attributes), (*x.shape[:2], d.new_size(), d.new_size()))


PATTERNS = (
    product_behind_views,
    gelu,
    layer_norm,
    attention,
    attention,
    projections,
    convolution,
    convolution,
    pooling,
    resize,
)
