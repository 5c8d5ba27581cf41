"""Single ops and shape arithmetic. Each takes a tensor, and gives a new one or None if it does not apply."""

import numpy as np

from tests.fuzz.drawing import Tensor, with_size

_FAR = 2**63 - 1


def unary(d, x):
    op_type = d.pick("Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Erf", "Identity", "HardSwish", "Softplus", "Dropout")
    return Tensor(getattr(d.g, op_type)(x.name), x.shape)


def periodic(d, x):
    return Tensor(getattr(d.g, d.pick("Sin", "Cos"))(x.name), x.shape)


def outer_product(d, x):
    """Each element times each of a few factors, as any of the three ops that can say so."""
    if x.rank > 3:
        return None
    g, factors = d.g, d.g.normal(d.pick(1, 4, 8))
    match d.random.randrange(4):
        case 0:
            name = d.either_order("Mul", g.Unsqueeze(x.name, [-1]), factors)
        case 1:
            name = g.Einsum(x.name, factors, equation=f"{'abc'[: x.rank]},z->{'abc'[: x.rank]}z")
        case 2:
            name = g.MatMul(g.Unsqueeze(x.name, [-1]), factors[None])
        case _:
            name = g.MatMul(factors[:, None], g.Unsqueeze(x.name, [-2]))
            return Tensor(name, (*x.shape[:-1], len(factors), x.shape[-1]))
    return Tensor(name, (*x.shape, len(factors)))


def binary(d, x):
    def fits(y):
        return y.rank <= x.rank and all(a in (1, b) for a, b in zip(y.shape[::-1], x.shape[::-1], strict=False))

    match d.random.randrange(4):
        case 0:
            other = d.constant_into(x.shape)
        case 1:
            other = d.input_into(x.shape)
        case 2:
            other = d.scalar(d.pick(0, 1, 0.5, -2, 0, 1, 100, 1e-3), x.rank)
        case _:
            other = d.pick(x, *filter(fits, d.tensors)).name
    return Tensor(d.either_order(d.pick("Add", "Sub", "Mul", "Max", "Min"), x.name, other), x.shape)


def widen(d, x):
    """A constant of one element can still add an axis."""
    if x.rank > 3:
        return None
    one = np.ones((1,) * (x.rank + 1), np.float32)
    return Tensor(getattr(d.g, d.pick("Mul", "Div", "Add"))(x.name, one), (1, *x.shape))


def where(d, x):
    other = d.constant_into(x.shape) if d.chance(0.8) else d.scalar(d.pick(0, -1e4, -np.inf))
    return Tensor(d.g.Where(d.input_into(x.shape, dtype=bool), x.name, other), x.shape)


def transpose(d, x):
    order = d.random.sample(range(x.rank), x.rank)
    return Tensor(d.g.Transpose(x.name, perm=order), tuple(x.shape[axis] for axis in order))


def merge_axes(d, x):
    if x.rank < 2:
        return None
    axis = d.random.randrange(x.rank - 1)
    first, second = x.shape[axis : axis + 2]
    merged = first * second if isinstance(first, int) and isinstance(second, int) else d.new_size()
    has_codes = d.chance(0.7)
    parts = [[0] if has_codes and index < axis and d.chance(0.3) else d.size_of(x, index) for index in range(x.rank)]
    parts[axis : axis + 2] = [[-1] if has_codes else d.g.Mul(*parts[axis : axis + 2])]
    name = d.g.Reshape(x.name, d.g.Concat(*parts, axis=0), allowzero=int(not has_codes and d.chance()))
    return Tensor(name, (*x.shape[:axis], merged, *x.shape[axis + 2 :]))


def flatten(d, x):
    return Tensor(d.g.Flatten(x.name, axis=d.random.randint(-x.rank, x.rank)), (d.new_size(), d.new_size()))


def squeeze(d, x):
    axis = d.axis(x)
    if x.shape[axis] == 1 and x.rank > 1:
        return Tensor(d.g.Squeeze(x.name, [d.spelled(axis, x)]), with_size(x.shape, axis))
    return Tensor(d.g.Unsqueeze(x.name, [axis]), with_size(x.shape, axis, 1, x.shape[axis])) if x.rank < 5 else None


def number_from_sizes(d, x, depth=2):
    """Integer arithmetic on sizes, whose result may be negative."""
    if depth == 0 or d.chance(0.2):
        return d.size_of(x, d.axis(x))
    g, a = d.g, number_from_sizes(d, x, depth - 1)
    b = number_from_sizes(d, x, depth - 1) if d.chance(0.4) else [d.random.randint(-4, 4)]
    match op_type := d.pick("Add", "Sub", "Mul", "Min", "Max", "Div", "Mod", "Neg", "Abs", "Where", "Floor"):
        case "Div":
            return g.Div(a, [d.pick(2, 3, -2)] if d.chance() else g.Add(g.Abs(b), [1]))
        case "Mod":
            return g.Mod(a, [d.pick(2, 3, -4)], fmod=d.pick(0, 1))
        case "Neg" | "Abs":
            return getattr(g, op_type)(a)
        case "Where":
            return g.Where(getattr(g, d.pick("Less", "Equal", "GreaterOrEqual"))(a, b), b, a)
        case "Floor":
            return g.Cast(getattr(g, d.pick("Floor", "Ceil"))(g.Mul(g.Cast(a, to=1), 0.5)), to=7)
    return getattr(g, op_type)(a, b)


def add_a_size(d, x):
    number = number_from_sizes(d, x, 3)
    if not d.nested:
        d.exposed.append(number)
    return Tensor(d.g.Add(x.name, d.g.Tanh(d.g.Mul(d.g.Cast(number, to=1), 0.1))), x.shape)


def slice_(d, x):
    def bound(*choices):
        if d.chance(0.1):
            return d.g.input(1, dtype=np.int64)
        return number_from_sizes(d, x) if d.chance(0.3) else [d.pick(*choices)]

    axis, step = d.axis(x), d.pick(1, 1, 1, 2, 3, -1, -2)
    ends = (bound(0, 0, 1, -2, -7), bound(_FAR, _FAR, -1, 3)) if step > 0 else (bound(-1, 5, -9), bound(-_FAR, 0, -4))
    return Tensor(d.g.Slice(x.name, *ends, [d.spelled(axis, x)], [step]), with_size(x.shape, axis, d.new_size()))


def concat(d, x):
    axis = d.axis(x)
    others = [y for y in d.tensors if y.rank == x.rank and with_size(y.shape, axis) == with_size(x.shape, axis)]
    parts = [x, *(d.pick(x, *others) for _ in range(d.pick(0, 1, 1, 2)))]
    sizes = [part.shape[axis] for part in parts]
    total = sum(sizes) if all(isinstance(size, int) for size in sizes) else d.new_size()
    return Tensor(d.g.Concat(*(part.name for part in parts), axis=d.spelled(axis, x)), with_size(x.shape, axis, total))


def split(d, x):
    axis, size = (axis := d.axis(x)), d.size_of(x, axis)
    third = d.g.Div(size, [3])
    if d.chance():
        parts = d.g.Split(x.name, d.g.Concat(third, d.g.Sub(size, third), axis=0), axis=axis, outputs=2)
    else:
        parts = d.g.Split(x.name, axis=d.spelled(axis, x), num_outputs=2, outputs=2)
    return Tensor(d.pick(*map(d.maybe_exposed, parts)), with_size(x.shape, axis, d.new_size()))


def pad(d, x):
    axis, mode = d.axis(x), d.pick("constant", "constant", "edge", "reflect")
    to_multiple = d.g.Mod(d.g.Neg(d.size_of(x, axis)), [4])
    pads = d.g.Concat([d.pick(0, 1)], to_multiple if mode != "reflect" and d.chance() else [1], axis=0)
    name = d.g.Pad(x.name, pads, d.pick(None, 0.5), [d.spelled(axis, x)], mode=mode)
    return Tensor(name, with_size(x.shape, axis, d.new_size()))


def repeat(d, x):
    axis = d.axis(x)
    if x.shape[axis] == 1:
        other = d.axis(x)
        target = d.g.Concat(d.size_of(x, other), np.ones(x.rank - axis - 1, np.int64), axis=0)
        return Tensor(d.g.Expand(x.name, target), with_size(x.shape, axis, x.shape[other]))
    repeats = with_size([1] * x.rank, axis, d.pick(1, 2))
    return Tensor(d.g.Tile(x.name, list(repeats)), with_size(x.shape, axis, d.new_size()))


def gather(d, x):
    axis = d.axis(x)
    if d.chance() and x.rank > 1:
        return Tensor(d.g.Gather(x.name, d.pick(0, -1), axis=axis), with_size(x.shape, axis))
    size = d.g.Squeeze(d.size_of(x, axis), [0])
    indices = d.g.Range(d.pick(0, 1), size, 2) if d.chance() else d.g.Range(d.g.Sub(size, 1), -1, -1)
    return Tensor(d.g.Gather(x.name, indices, axis=d.spelled(axis, x)), with_size(x.shape, axis, d.new_size()))


def compress(d, x):
    """A size that depends on the data."""
    axis = d.axis(x)
    flags = d.g.Slice(d.g.input(7, dtype=bool), [0], d.size_of(x, axis))
    indices = d.g.Squeeze(d.g.NonZero(flags), [0])
    return Tensor(d.g.Gather(x.name, indices, axis=axis), with_size(x.shape, axis, d.new_size()))


def reduce(d, x):
    axis = d.axis(x)
    keeps = x.rank == 1 or d.chance()
    name = getattr(d.g, d.pick("ReduceSum", "ReduceL2"))(x.name, [axis], keepdims=int(keeps))
    return Tensor(d.g.Softsign(name), with_size(x.shape, axis, *[1] * keeps))


def softmax(d, x):
    return Tensor(d.g.Softmax(x.name, axis=d.spelled(d.axis(x), x)), x.shape)


def product(d, x):
    if not isinstance(width := x.shape[-1], int) or not 0 < width <= 64:
        return None
    if x.rank > 1 and d.chance(0.2):
        return Tensor(d.g.MatMul(x.name, d.g.weight(width, fan_in=width)), x.shape[:-1])
    columns = d.pick(1, 3, 8)
    if x.rank == 2 and d.chance():
        bias, factors = d.constant_into((1, columns)), {"alpha": d.pick(1.0, 0.5), "beta": d.pick(1.0, 0.0, -2.0)}
        name = d.g.Gemm(x.name, d.g.weight(columns, width), bias, transB=1, **factors)
    else:
        name = d.g.MatMul(x.name, d.g.weight(width, columns, fan_in=width))
    return Tensor(name, (*x.shape[:-1], columns))


PLAIN_OPS = (
    *(unary, binary, binary, widen, where, transpose, merge_axes, flatten, squeeze, add_a_size, slice_, slice_),
    *(concat, split, pad, repeat, gather, compress, reduce, softmax, product, periodic, periodic, outer_product),
)
