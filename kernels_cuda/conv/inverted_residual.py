"""An inverted residual block in one kernel on Hopper, while all its blocks run at once (see inverted_residual.cu)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpurt.graph.dims import Dim, at_most, round_up, select, static
from gpurt.graph.facts import Operation
from gpurt.kernels_cuda.conv.expansion import THREADS, Expansion
from gpurt.kernels_cuda.conv.fragments import GROUP, fragments, padded
from gpurt.kernels_cuda.launch.site import Site, Target
from gpurt.kernels_cuda.launch.thread_group import WARP
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import CHANNEL_MULTIPLE
from gpurt.support.fast_paths import FastPath

_ELEMENT_BYTES = 2
_WIDTHS = (32, 64, 128)
_LARGEST_CLUSTER = 8
_PIECE_PIXELS, _PIECE_BYTES = 8, 1024
_ROOMS = ((24, 24 << 10), (12, 24 << 10), (12, 12 << 10), (8, 12 << 10))  # Pieces, and bytes of patch.
_STATIC_SHARED_BYTES = 1024


@dataclass(frozen=True, eq=False)
class InvertedResidual(Expansion):
    project: Operation
    pieces: int  # The most in a tile.
    patch_bytes: int
    most_steps_in_flight = 5

    @property
    def _vectors(self) -> int:
        return -(-len(self.project.fixed(1)) // GROUP)

    @property
    def most_pixels(self) -> int:
        """In a tile."""
        return min(self.pieces, self.slices * THREADS // WARP) // self._vectors * _PIECE_PIXELS

    @property
    def run(self) -> int:
        """A small tile is filtered a pixel at a time, so its kernel need hold no more."""
        return 1 if self.most_pixels * self.slice // CHANNEL_MULTIPLE <= 2 * THREADS else super().run

    def positions(self, width: int) -> int:
        return self.patch_bytes // (width * _ELEMENT_BYTES) * (self.window[0].stride if width == GROUP else 1)

    def shared_bytes(self, width: int) -> int:
        pieces = static(round_up(self.most_pixels // _PIECE_PIXELS * self._vectors, self.slices))
        by_channel = (self._vectors * GROUP + self.most_pixels + 1) * _ELEMENT_BYTES
        return super().shared_bytes(width) + width * by_channel + pieces * _PIECE_BYTES

    @cached_property
    def slice(self) -> int:
        return next((width for width in _WIDTHS if width < self.channels <= width * _LARGEST_CLUSTER), 0)

    @property
    def most_blocks(self) -> int:
        """A cluster lies within one group of multiprocessors, which leaves some of each group over."""
        return self.target.multiprocessors * 7 // 8

    @cached_property
    def when(self) -> Dim:
        h, (height, width) = self.window[0], self.tile
        positions = ((height - 1) * h.stride + h.span) * self.pitch(width)
        fits = select(at_most(positions, self.positions(self.slice)), at_most(height * width, self.most_pixels), 0)
        return select(at_most(self.pointwise.shape()[0] * self.tiles * self.slices, self.most_blocks), fits, 0)

    def packed(self) -> np.ndarray:
        """After each slice's own weights, its part of the last convolution's."""
        parts = np.split(padded(self.project.fixed(1)[:, :, 0, 0], 1, self.slice), self.slices, axis=1)
        products = np.stack([fragments(part, CHANNEL_MULTIPLE) for part in parts]).reshape(self.slices, -1)
        return np.concatenate([super().packed(), products.view(np.uint8)], axis=1)


def fitted(pointwise: Operation, depthwise: Operation, project: Operation, target: Target) -> InvertedResidual | None:
    """If it can, it leaves half the shared memory to the next kernel, which then fetches its weights meanwhile."""
    if FastPath.WGMMA not in target.fast_paths:  # That path is the one that has clusters.
        return None
    forms = [InvertedResidual(pointwise, depthwise, target, project, *room) for room in _ROOMS]
    for room in (target.max_shared_bytes // 2, target.max_shared_bytes):
        for form in forms:
            if form.slice and form.most_pixels and form.shared_bytes(form.slice) <= room - _STATIC_SHARED_BYTES:
                return form
    return None


def launch(layers: InvertedResidual, sites: Sequence[Site], when: Dim) -> Launch:
    results = [site.scope.tensor(site.result) for site in sites]
    return layers.launch(
        "conv/inverted_residual.cu",
        "cluster_inverted_residual",
        sites,
        results,
        when,
        cluster_blocks=layers.slices,
        filtered_length=layers.most_pixels + 1,
        stored_outputs=static(results[-1].shape[1] + results[-1].padding),
    )
