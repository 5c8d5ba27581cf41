"""Pad, in every mode."""

from typing import NamedTuple

import numpy as np

from gpurt.graph.dims import Dim, ceil_div, maximum, product, static
from gpurt.graph.facts import Operation
from gpurt.kernels_cuda.launch.indexer import widest_vec_size
from gpurt.kernels_cuda.launch.launcher import kernel, launcher
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import TO_CHANNELS_LAST

_THREADS = 256
_MODES = ("constant", "edge", "reflect", "wrap")  # In the order of the enum in padding.cu.


class _Axis(NamedTuple):
    out_size: Dim
    before: Dim
    size: Dim
    stride: Dim

    @property
    def is_whole(self) -> bool:
        return self.before == 0 and self.size == self.out_size


def _merged(axes: list[_Axis]) -> list[_Axis]:
    """Fewer axes, since each costs a division."""
    merged: list[_Axis] = []
    for axis in axes:
        if merged and merged[-1].is_whole and axis.is_whole and merged[-1].stride == axis.size * axis.stride:
            size = merged[-1].size * axis.size
            merged[-1] = _Axis(size, 0, size, axis.stride)
        elif not axis.is_whole or axis.size != 1:
            merged.append(axis)
    return merged or [_Axis(1, 0, 1, 0)]


def _declines(operation: Operation) -> str | None:
    if (mode := operation.attribute("mode", "constant")) not in _MODES:
        return f"its kernel does not have the mode {mode!r}"
    if operation.has(2) and (product(operation.shape(2)) != 1 or operation.dtype(2) != operation.dtype()):
        return "its value is not one element of its input's type"
    return None


@launcher("Pad", declines=_declines)
def pad(site: Site) -> list[Launch]:
    x, pads, mode = site.input(), site.sizes(1), site.attribute("mode", "constant")
    padded = site.axes(3) if site.has(3) else range(x.rank)
    margins = dict(zip(padded, zip(pads[: len(padded)], pads[len(padded) :], strict=True), strict=True))
    channels_last = site.prefers_channels_last() and margins.get(1, (0, 0)) == (0, 0)
    x, out = site.channels_last() if channels_last else x, site.output(channels_last=channels_last)
    axes = []
    for axis, size in enumerate(x.shape):
        before, after = margins.get(axis, (0, 0))
        if mode != "constant":  # What negative pads cut off is not there to be repeated.
            size -= maximum(-before, 0) + maximum(-after, 0)
            x, before = x.sliced(axis, maximum(-before, 0), size), maximum(before, 0)
        axes.append(_Axis(out.shape[axis], before, size, x.strides[axis]))
    channels = stored_channels = 0
    if channels_last:
        channels, stored_channels = static(out.shape[1]), static(out.padded_channels)
        axes[1] = _Axis(stored_channels, 0, stored_channels, 1)
        axes = [axes[axis] for axis in TO_CHANNELS_LAST]
    *outer, inner = _merged(axes)
    vec_size = 1
    if inner.is_whole and inner.stride == 1:
        vec_size = widest_vec_size(x.dtype.itemsize, (inner.size, x.offset, *(axis.stride for axis in outer)))
        inner = _Axis(inner.size // vec_size, 0, inner.size // vec_size, vec_size)
    axes = [*outer, inner]
    source = kernel(
        "movement/padding.cu",
        "pad",
        Word=np.dtype(f"u{x.dtype.itemsize}"),
        threads=_THREADS,
        mode=_MODES.index(mode),
        rank=len(axes),
        vec_size=vec_size,
        channels=channels,
        stored_channels=stored_channels,
    )
    vectors = product(axis.out_size for axis in axes)
    arguments = (x, site.input(2) if site.has(2) else None, out, vectors, *(number for axis in axes for number in axis))
    return [Launch(source, ceil_div(vectors, _THREADS), _THREADS, arguments)]
