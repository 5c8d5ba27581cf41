"""The tiles of separable.cu, and the estimates by which a size picks one of them or the layers' own kernels.

Times are clocks of one multiprocessor, counted from bytes and instructions. They have not been tuned on hardware.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from gpurt.graph.dims import Dim, ceil_div, less, minimum, round_up, select, static
from gpurt.graph.geometry.windows import Window, windows
from gpurt.kernels_cuda.conv.fragments import MMA_K
from gpurt.kernels_cuda.conv.separable_weights import SLICE, Layers
from gpurt.kernels_cuda.conv.window import footprint
from gpurt.kernels_cuda.launch.site import Target
from gpurt.plan.tensors import CHANNEL_MULTIPLE

_ELEMENT_BYTES = 2
_MMA_M = 16  # The pixels in one mma, and so in a warp's row.
_MAX_MMAS_AT_ONCE, _MAX_MMAS = 3, 16  # The mma tiles that a warp expands: at once, and in all.
_MAX_REGISTERS = 132  # A thread's registers for accumulators, an activation's operands and the addresses of its copies.
_OTHER_REGISTERS = 104
_REGISTERS = 512  # For one lane of an SM sub-partition. A block has at most one warp in each of the four.

_BYTES_PER_CLOCK = 11  # A multiprocessor's share of 85% of an H100's memory bandwidth.
_MMA_CLOCKS = 2
_SHARED_CLOCKS = 4  # For 16 bytes to or from each lane.
_FMAS_PER_CLOCK = 128
_TILE_CLOCKS = 1000  # To wait for the first loads and for the epilogue's.
_LAUNCH_CLOCKS = 2000

# Warps along H, warps along W, and rows for each warp. More rows share more loads, and recompute less of the halo.
_LARGE = ((4, 1, 4), (4, 1, 3), (4, 1, 2), (3, 1, 2), (2, 2, 3), (2, 2, 2), (1, 4, 3), (1, 4, 2))
_SMALL = ((4, 1, 1), (3, 1, 1), (2, 2, 1), (1, 4, 1))
_LARGE_IMAGES, _SMALL_IMAGES = ((56, 56), (24, 160)), ((14, 14), (28, 28), (12, 80))


@dataclass(frozen=True, eq=False)
class Tile:
    layers: Layers
    warps_h: int
    warps_w: int
    warp_rows: int

    @cached_property
    def window(self) -> list[Window]:
        return windows(self.layers.depthwise.convolution)

    @property
    def warps(self) -> int:
        return self.warps_h * self.warps_w

    @property
    def height(self) -> int:
        return self.warps_h * self.warp_rows

    @property
    def width(self) -> int:
        return self.warps_w * _MMA_M

    @property
    def patch_height(self) -> int:
        return footprint(self.window[0], self.height)

    @property
    def phase_width(self) -> int:
        return -(-footprint(self.window[1], self.width) // self.window[1].stride)

    @property
    def _positions(self) -> int:
        return self.patch_height * self.phase_width * self.window[1].stride

    @property
    def _mmas_per_warp(self) -> int:
        return -(-self._positions // (_MMA_M * self.warps))

    @property
    def _rounds(self) -> int:
        return -(-self._mmas_per_warp // _MAX_MMAS_AT_ONCE)

    @property
    def mmas_m(self) -> int:
        return -(-self._mmas_per_warp // self._rounds)

    @property
    def plane_length(self) -> int:
        return static(round_up(self._positions, _MMA_M * self.mmas_m if self.layers.expand else 8)) + 2

    @property
    def _slices(self) -> int:
        return -(-self.layers.inner_channels // SLICE)

    @property
    def _accumulators(self) -> int:
        return self.warp_rows * static(round_up(self.layers.outputs, SLICE)) // 2

    @property
    def _registers(self) -> int:
        inner = (self.layers.expand, self.layers.depthwise)
        operands = CHANNEL_MULTIPLE * max(len(layer.activation.operands) + 1 for layer in inner if layer)
        copies = 0 if self.layers.expand or self._slices == 1 else 2 * self._mmas_per_warp  # Of each thread, a slice.
        return self._accumulators + operands + 2 * copies

    def resident_blocks(self, target: Target) -> int:
        """The launch bounds' minimum of blocks for each multiprocessor."""
        return min(_REGISTERS // (self._registers + _OTHER_REGISTERS), target.max_shared_bytes // self.shared_bytes)

    @property
    def shared_bytes(self) -> int:
        stages = min(self._slices, 2)
        channels = SLICE + static(round_up(self.layers.inputs, MMA_K)) if self.layers.expand else stages * SLICE
        return stages * self.layers.packed_bytes + channels * _ELEMENT_BYTES * self.plane_length

    def fits(self, shared_bytes: int) -> bool:
        is_small_patch = self._rounds * self.mmas_m <= _MAX_MMAS
        registers = self._registers + (16 * self.mmas_m if self.layers.expand else 0)  # With the expansion's sums.
        return registers <= _MAX_REGISTERS and is_small_patch and self.shared_bytes <= shared_bytes

    def count(self, batch: Dim, height: Dim, width: Dim) -> Dim:
        return batch * ceil_div(height, self.height) * ceil_div(width, self.width)

    @cached_property
    def clocks(self) -> int:
        """The time of one tile, if nothing overlaps with it."""
        (h, w), layers, rows = self.window, self.layers, self.warp_rows
        inner_steps, mmas_n = -(-layers.inner_channels // MMA_K), self._accumulators // rows // 4
        mmas = inner_steps * rows * (2 * w.kernel * (h.span // 2 + 1) + mmas_n)
        accesses = inner_steps * (w.kernel * (footprint(h, rows) + 1) + mmas_n // 2)
        if layers.expand:
            mmas_m, steps = self._rounds * self.mmas_m, -(-layers.inputs // MMA_K)
            mmas += self._slices * mmas_m * steps * 4
            accesses += self._slices * ((mmas_m + 2 * self._rounds) * steps + 2 * mmas_m)
        working = self.warps * (mmas * _MMA_CLOCKS + accesses * _SHARED_CLOCKS)
        own = self.height * h.stride * self.width * w.stride
        moved = (own * layers.inputs + self.height * self.width * layers.outputs) * _ELEMENT_BYTES
        cached = max(self._positions - own, 0) * layers.inputs * _ELEMENT_BYTES + self._slices * layers.packed_bytes
        return _TILE_CLOCKS + max(working, (moved + cached // 2) // _BYTES_PER_CLOCK)


def _overlapped(clocks: int) -> int:
    """Blocks that share a multiprocessor use its tensor cores and its shared memory at the same time."""
    return clocks * 2 // 3


def _separate_clocks(layers: Layers, pixels: Dim, out_pixels: Dim) -> Dim:
    """The time of the layers' own kernels, on one multiprocessor, without their launches."""
    inner, taps = layers.inner_channels, layers.depthwise.convolution.fixed(1)[0].size

    def moving(channels: int) -> float:
        return channels * _ELEMENT_BYTES / _BYTES_PER_CLOCK

    def pointwise(channels: int) -> float:
        return max(moving(inner + channels), inner * channels * _MMA_CLOCKS / (_MMA_M * MMA_K * 8))

    before = moving(inner) + (pointwise(layers.inputs) if layers.expand else 0)
    after = max(moving(inner), inner * taps / _FMAS_PER_CLOCK) + pointwise(layers.outputs)
    return pixels * round(before) + out_pixels * round(after)


def _find_tiles(layers: Layers, target: Target) -> list[Tile]:
    """Up to two: one for short or few images, and one for large ones. Each gains where it can fill the GPU."""
    h, w = windows(layers.depthwise.convolution)

    def clocks_per_pixel(tile: Tile, sizes: Sequence[tuple[int, int]]) -> float:
        """`sizes` stand in for the sides that the model leaves open."""
        total = 0.0
        for typical in sizes:
            height, width = (
                axis.output if isinstance(axis.output, int) else size
                for axis, size in zip((h, w), typical, strict=True)
            )
            total += static(tile.count(1, height, width)) * _overlapped(tile.clocks) / max(height * width, 1)
        return total / len(sizes)

    found: list[Tile] = []
    to_beat: float = static(_separate_clocks(layers, h.stride * w.stride, 1))
    for shapes, sizes, blocks in ((_SMALL, _SMALL_IMAGES, 2), (_LARGE, _LARGE_IMAGES, 3)):
        fitting = [tile for shape in shapes if (tile := Tile(layers, *shape)).fits(target.max_shared_bytes // blocks)]
        best = min(fitting, key=partial(clocks_per_pixel, sizes=sizes), default=None)
        if best is not None and (when_full := clocks_per_pixel(best, [(best.height, best.width)])) < to_beat:
            found, to_beat = [*found, best], when_full
    return found


def choose_tiles(layers: Layers, target: Target) -> dict[Tile, Dim]:
    """Whether each tile runs at a size. Where none does, the layers' own kernels are expected to be faster."""
    (h, w), multiprocessors = windows(layers.depthwise.convolution), target.multiprocessors
    batch = layers.first.shape()[0]
    work = _separate_clocks(layers, batch * h.size * w.size, batch * h.output * w.output)
    best = work // multiprocessors + (2 if layers.expand else 1) * _LAUNCH_CLOCKS
    chosen: dict[Tile, Dim] = {}
    for tile in _find_tiles(layers, target):
        count = tile.count(batch, h.output, w.output)
        clocks = tile.clocks + (ceil_div(count, multiprocessors) - 1) * _overlapped(tile.clocks)
        wins = minimum(less(multiprocessors // 2, count), less(clocks, best))
        chosen = {earlier: select(wins, 0, when) for earlier, when in chosen.items()} | {tile: wins}
        best = select(wins, clocks, best)
    return {tile: when for tile, when in chosen.items() if when != 0}
