"""Attention on Hopper's pipeline, for long sequences."""

from collections.abc import Mapping, Sequence

from gpurt.graph.dims import Dim, ceil_div, less, minimum, static
from gpurt.kernels_cuda.gemm.hopper_tiles import uses_warpgroups
from gpurt.kernels_cuda.gemm.problem import ROW_BYTES, moves_in_chunks
from gpurt.kernels_cuda.launch.launcher import ConfigValue, kernel
from gpurt.kernels_cuda.launch.site import Target
from gpurt.plan.steps import Argument, Launch
from gpurt.plan.tensors import Tensor

_QUERIES, _THREADS = 128, 384
_PANEL = 64  # The columns of a head that fill a swizzled row.
_SPARE_BYTES = 1024 + 256  # What aligning the slots may skip, and the mbarriers.
_MOST_SLOTS = 8
# Up to here a block has too few steps to fill a pipeline, and many small blocks hide more of the waiting.
_FEW_QUERIES, _FEW_KEYS = 64, 128


def when_it_runs(q: Tensor, k: Tensor, v: Tensor, target: Target) -> Dim:
    suits = all(moves_in_chunks(x) and _PANEL // 2 < static(x.shape[3]) <= 2 * _PANEL for x in (q, k, v))
    if not (suits and uses_warpgroups(target, q.dtype.itemsize)):
        return 0
    return less(_FEW_QUERIES, q.shape[2]) * less(_FEW_KEYS, k.shape[2])


def launch(
    q: Tensor, v: Tensor, config: Mapping[str, ConfigValue], arguments: Sequence[Argument], target: Target, when: Dim
) -> Launch:
    batch, heads, queries, _ = q.shape
    panels = -(-max(static(q.shape[3]), static(v.shape[3])) // _PANEL)
    keys = 64 if config["has_mask"] else 128  # A mask's entries need the registers.
    rest, slot = 2 * _QUERIES * panels * ROW_BYTES + _SPARE_BYTES, keys * panels * ROW_BYTES
    slots = min((target.max_shared_bytes - rest) // slot, _MOST_SLOTS)
    source = kernel(
        "attention/hopper_attention.cu", "hopper_attention", **config, keys=keys, panels=panels, slots=slots
    )
    blocks = minimum(batch * heads * ceil_div(queries, _QUERIES), target.multiprocessors)
    return Launch(source, blocks, _THREADS, (*arguments, batch), rest + slots * slot, when=when)
