"""Fused attention."""

from dataclasses import replace

import numpy as np

from gpurt.graph.dims import Dim, ceil_div, static
from gpurt.graph.facts import BOOL, FLOATS, Operation
from gpurt.kernels_cuda.attention import hopper_attention
from gpurt.kernels_cuda.gemm.problem import moves_in_chunks
from gpurt.kernels_cuda.launch.launcher import ConfigValue, kernel, launcher, needs_floats
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Argument, Launch
from gpurt.plan.tensors import Tensor

_MAX_HEAD_DIM = 256
_QUERIES_PER_WARP = 16
_TILES = ((4, 64), (4, 32), (2, 32), (2, 16), (1, 16))  # Warps and keys in a tile, the best first.
_HEAD_COUNTS = ("q_num_heads", "kv_num_heads", "kv_num_heads")


def _head_dim(operation: Operation, index: int) -> Dim:
    return operation.shape(index)[-1] // (operation.attribute(_HEAD_COUNTS[index]) if operation.rank() == 3 else 1)


def _declines(operation: Operation) -> str | None:
    if operation.attribute("softcap") or any(
        operation.attribute(f"{side}_window_size", -1) >= 0 for side in ("left", "right")
    ):
        return "its kernel has no soft cap and no sliding window"
    if not all(isinstance(width := _head_dim(operation, i), int) and 0 < width <= _MAX_HEAD_DIM for i in range(3)):
        return f"its kernel takes heads of a fixed width up to {_MAX_HEAD_DIM}"
    if operation.dtype(2) != operation.dtype() or (operation.has(3) and operation.dtype(3) not in (BOOL, *FLOATS)):
        return "its kernel does not take this mix of types"
    return needs_floats(operation)


def by_head(tensor: Tensor, heads: int) -> Tensor:
    """[batch, heads, length, head dimension]. A tensor of rank 4 has that shape already."""
    if tensor.rank == 4:
        return tensor
    (batch, length, width), (outer, row, column) = tensor.shape, tensor.strides
    return tensor.view((batch, heads, length, width // heads), (outer, column * (width // heads), row, column))


@launcher("Attention", declines=_declines)
def attention(site: Site) -> list[Launch]:
    q, k, v = (by_head(site.input(index), site.attribute(name)) for index, name in enumerate(_HEAD_COUNTS))
    batch, heads, queries, _ = q.shape
    qk_head_dim, v_head_dim = static(q.shape[3]), static(v.shape[3])
    # With the heads side by side, the usual transpose and reshape that follow are views.
    result = site.output_in_order((0, 2, 1, 3) if site.rank() == 4 else ())
    mask = site.input(3).broadcast_to((batch, heads, queries, k.shape[2])) if site.has(3) else None

    def shared_bytes(warps: int, keys: int) -> int:
        key_row, value_row = (-(-width // 16) * 16 * q.dtype.itemsize + 16 for width in (qk_head_dim, v_head_dim))
        return (warps * _QUERIES_PER_WARP + keys) * key_row + keys * value_row

    warps, keys = next(shape for shape in _TILES if shared_bytes(*shape) <= min(site.target.max_shared_bytes, 96 << 10))
    config: dict[str, ConfigValue] = {
        "T": q.dtype,
        "Mask": BOOL if mask is None else mask.dtype,
        "has_mask": mask is not None,
        "mask_has_one_row": mask is not None and mask.strides[2] == 0,
        "mask_is_dense": mask is not None and mask.strides[3] == 1,
        "masked_score_bits": int(np.float32(site.attribute("masked_score", -np.inf)).view(np.int32)),
        "keeps_nan_rows": site.attribute("nan_rows") == "kept",
        "zeroes_nan_rows": site.attribute("nan_rows") == "zeroed",
        "is_causal": bool(site.attribute("is_causal")),
        "scale": float(site.attribute("scale", qk_head_dim**-0.5)),
        "qk_head_dim": qk_head_dim,
        "v_head_dim": v_head_dim,
    }
    source = kernel(
        "attention/attention.cu",
        "attention",
        **config,
        q_in_chunks=moves_in_chunks(q),
        k_in_chunks=moves_in_chunks(k),
        v_in_chunks=moves_in_chunks(v),
        warps=warps,
        keys=keys,
    )
    arguments: list[Argument] = []
    for tensor in (q, k, v, mask, by_head(result, site.attribute("q_num_heads"))):
        arguments += (None, 0, 0, 0, 0) if tensor is None else (tensor, *tensor.strides)
    arguments += (heads, heads // k.shape[1], queries, k.shape[2])
    blocks = batch * heads * ceil_div(queries, warps * _QUERIES_PER_WARP)
    is_long = hopper_attention.when_it_runs(q, k, v, site.target)
    short = Launch(source, blocks, 32 * warps, arguments, shared_bytes(warps, keys), when=1 - is_long)
    if is_long == 0:
        return [short]
    long = hopper_attention.launch(q, v, config, arguments, site.target, is_long)
    return [long] if is_long == 1 else [short, replace(long, is_alternative=True)]
