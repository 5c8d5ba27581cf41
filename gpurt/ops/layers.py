"""Matrix multiplication, norms, attention and embeddings."""

from collections.abc import Sequence

import numpy as np

from gpurt.graph.facts import BOOL, INT64
from gpurt.ops.defining import Array, fixed_number, fixed_shape, floats, op
from gpurt.tracing.array import cast, emit
from gpurt.tracing.trace import refusal


@op
def matmul(a: Array, b: Array) -> Array:
    """As `np.matmul`."""
    return a @ b


@op
def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """x @ weight.T + bias, for a weight of [outputs, inputs]."""
    floats(weight, x, bias, rank=2)
    fixed_shape(weight)
    result = x.reshape(*x.shape[:-1], weight.shape[1]) @ weight.T
    return result if bias is None else result + bias


@op
def layer_norm(
    x: Array,
    normalized_shape: int | Sequence[int],
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
) -> Array:
    """Normalises over the last axes, which must have `normalized_shape`."""
    floats(x, weight, bias)
    given = normalized_shape if isinstance(normalized_shape, list | tuple) else [normalized_shape]
    wanted = [fixed_number(size) for size in given]
    if not 0 < len(wanted) <= x.ndim or fixed_shape(x, -len(wanted)) != wanted:
        raise refusal(f"expected an array whose shape ends in {wanted}, but found {x}", "Give its last sizes")
    scale = np.ones(wanted, x.dtype) if weight is None else weight.reshape(wanted)
    shift = None if bias is None else bias.reshape(wanted)
    return emit("LayerNormalization", x, scale, shift, axis=-len(wanted), epsilon=float(eps))


@op
def batch_norm(
    x: Array,
    running_mean: Array,
    running_var: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
) -> Array:
    """Normalises each channel, along axis 1, by statistics that are given."""
    floats(x, running_mean, running_var, weight, bias)
    if x.ndim < 2:
        raise refusal(f"expected a batch axis and a channel axis, but found {x}", "Add an axis")

    def by_channel(vector: Array) -> Array:
        return vector.reshape(x.shape[1], *[1] * (x.ndim - 2))

    factor = (1 if weight is None else weight) / np.sqrt(running_var + eps)
    result = (x - by_channel(running_mean)) * by_channel(factor)
    return result if bias is None else result + by_channel(bias)


@op
def attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
) -> Array:
    """softmax(scale * query @ key.mT + mask) @ value, on [batch, heads, length, width] or [batch, length, width].

    A boolean mask is true where a query may see a key. Keys and values may have fewer heads than queries.
    """
    floats(query, key, value)
    if query.ndim not in (3, 4) or not query.ndim == key.ndim == value.ndim:
        raise refusal(f"expected three arrays of rank 3 or 4, but found {query}, {key} and {value}", "Reshape them")
    inputs = [query, key, value]
    for each in inputs:
        fixed_shape(each, -1)
    if attn_mask is not None:
        mask = attn_mask if attn_mask.dtype == BOOL else cast(attn_mask, query.dtype)
        mask = np.expand_dims(mask, tuple(range(query.ndim - mask.ndim)))
        inputs.append(np.broadcast_to(mask, (*mask.shape[:-1], key.shape[-2])))
    inputs = [each[:, None] if query.ndim == 3 else each for each in inputs]
    result = emit("Attention", *inputs, is_causal=int(is_causal), scale=None if scale is None else float(scale))
    return result[:, 0] if query.ndim == 3 else result


@op
def embedding(indices: Array, weight: Array) -> Array:
    """The rows of `weight` at these indices. One that is out of range raises."""
    if indices.dtype.kind not in "iu":
        raise refusal(f"expected whole numbers as indices, but found {indices.dtype}", "Convert them")
    return emit("Gather", weight, cast(indices, INT64))
