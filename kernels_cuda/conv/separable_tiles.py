"""The tiles of separable.cu, and the estimates by which a size picks one of them or the layers' own kernels.

Times are clocks of one multiprocessor, counted from bytes and instructions. They have not been tuned on hardware.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from gpurt.graph.dims import Dim, ceil_div, less, minimum, round_up, select, static
from gpurt.graph.geometry.windows import Window, windows
from gpurt.kernels_cuda.conv.separable_weights import SLICE, STEP, Layers
from gpurt.kernels_cuda.launch.site import Target
from gpurt.plan.tensors import CHANNEL_MULTIPLE

_ELEMENT_BYTES = 2
_SLAB = 16  # The pixels in one product on tensor cores, and so in a warp's row.
_MOST_SLABS_TOGETHER, _MOST_SLABS = 3, 16  # That a warp expands: at once, and in all.
_MOST_HELD = 148  # A thread's registers for sums, an activation's operands and the addresses of its copies.
_OTHER_REGISTERS = 104
_REGISTERS = 512  # For a lane of each of a multiprocessor's four parts. A block has at most one warp in each.

_BYTES_PER_CLOCK = 11  # A multiprocessor's share of 85% of an H100's memory bandwidth.
_MMA_CLOCKS = 2
_SHARED_CLOCKS = 4  # For 16 bytes to or from each lane.
_FMAS_PER_CLOCK = 128
_TILE_CLOCKS = 1000  # To wait for the first loads and for the epilogue's.
_LAUNCH_CLOCKS = 2000

# Warps down, warps across, and rows for each warp. More rows share more loads, and recompute less of the halo.
_LARGE = ((4, 1, 4), (4, 1, 3), (4, 1, 2), (3, 1, 2), (2, 2, 3), (2, 2, 2), (1, 4, 3), (1, 4, 2))
_SMALL = ((4, 1, 1), (3, 1, 1), (2, 2, 1), (1, 4, 1))
_LARGE_IMAGES, _SMALL_IMAGES = ((56, 56), (24, 160)), ((14, 14), (28, 28), (12, 80))


@dataclass(frozen=True, eq=False)
class Tile:
    layers: Layers
    warps_down: int
    warps_across: int
    warp_rows: int

    @cached_property
    def sides(self) -> list[Window]:
        return windows(self.layers.depthwise.convolution)

    @property
    def warps(self) -> int:
        return self.warps_down * self.warps_across

    @property
    def height(self) -> int:
        return self.warps_down * self.warp_rows

    @property
    def width(self) -> int:
        return self.warps_across * _SLAB

    @property
    def patch_height(self) -> int:
        return _reach(self.sides[0], self.height)

    @property
    def phase_width(self) -> int:
        return -(-_reach(self.sides[1], self.width) // self.sides[1].stride)

    @property
    def _positions(self) -> int:
        return self.patch_height * self.phase_width * self.sides[1].stride

    @property
    def _slabs_per_warp(self) -> int:
        return -(-self._positions // (_SLAB * self.warps))

    @property
    def _turns(self) -> int:
        return -(-self._slabs_per_warp // _MOST_SLABS_TOGETHER)

    @property
    def slabs_together(self) -> int:
        return -(-self._slabs_per_warp // self._turns)

    @property
    def plane_length(self) -> int:
        return static(round_up(self._positions, _SLAB * self.slabs_together if self.layers.expand else 8)) + 2

    @property
    def _slices(self) -> int:
        return -(-self.layers.inner_channels // SLICE)

    @property
    def _sums(self) -> int:
        return self.warp_rows * static(round_up(self.layers.outputs, SLICE)) // 2

    @property
    def _held(self) -> int:
        inner = (self.layers.expand, self.layers.depthwise)
        operands = CHANNEL_MULTIPLE * max(len(layer.activation.operands) + 1 for layer in inner if layer)
        copies = 0 if self.layers.expand or self._slices == 1 else 2 * self._slabs_per_warp  # Of each thread, a slice.
        return self._sums + operands + 2 * copies

    def resident_blocks(self, target: Target) -> int:
        """What the compiler must leave registers for."""
        return min(_REGISTERS // (self._held + _OTHER_REGISTERS), target.max_shared_bytes // self.shared_bytes)

    @property
    def shared_bytes(self) -> int:
        stages = min(self._slices, 2)
        channels = SLICE + static(round_up(self.layers.inputs, STEP)) if self.layers.expand else stages * SLICE
        return stages * self.layers.piece_bytes + channels * _ELEMENT_BYTES * self.plane_length

    def fits(self, shared_bytes: int) -> bool:
        is_small_patch = self._turns * self.slabs_together <= _MOST_SLABS
        return self._held <= _MOST_HELD and is_small_patch and self.shared_bytes <= shared_bytes

    def count(self, batch: Dim, height: Dim, width: Dim) -> Dim:
        return batch * ceil_div(height, self.height) * ceil_div(width, self.width)

    @cached_property
    def clocks(self) -> int:
        """Of one tile, if nothing overlaps with it."""
        (down, across), layers, rows = self.sides, self.layers, self.warp_rows
        inner_steps, strips = -(-layers.inner_channels // STEP), self._sums // rows // 4
        products = inner_steps * rows * (2 * across.kernel * (down.span // 2 + 1) + strips)
        accesses = inner_steps * (across.kernel * (_reach(down, rows) + 1) + strips // 2)
        if layers.expand:
            slabs, steps = self._turns * self.slabs_together, -(-layers.inputs // STEP)
            products += self._slices * slabs * steps * 4
            accesses += self._slices * ((slabs + 2 * self._turns) * steps + 2 * slabs)
        working = self.warps * (products * _MMA_CLOCKS + accesses * _SHARED_CLOCKS)
        own = self.height * down.stride * self.width * across.stride
        moved = (own * layers.inputs + self.height * self.width * layers.outputs) * _ELEMENT_BYTES
        cached = max(self._positions - own, 0) * layers.inputs * _ELEMENT_BYTES + self._slices * layers.piece_bytes
        return _TILE_CLOCKS + max(working, (moved + cached // 2) // _BYTES_PER_CLOCK)


def _reach(side: Window, outputs: int) -> int:
    return (outputs - 1) * side.stride + side.span


def _overlapped(clocks: int) -> int:
    """Blocks that share a multiprocessor use its tensor cores and its shared memory at the same time."""
    return clocks * 2 // 3


def _separate_clocks(layers: Layers, pixels: Dim, out_pixels: Dim) -> Dim:
    """Of the layers' own kernels, on one multiprocessor, without their launches."""
    inner, taps = layers.inner_channels, layers.depthwise.convolution.fixed(1)[0].size

    def moving(channels: int) -> float:
        return channels * _ELEMENT_BYTES / _BYTES_PER_CLOCK

    def pointwise(channels: int) -> float:
        return max(moving(inner + channels), inner * channels * _MMA_CLOCKS / (_SLAB * STEP * 8))

    before = moving(inner) + (pointwise(layers.inputs) if layers.expand else 0)
    after = max(moving(inner), inner * taps / _FMAS_PER_CLOCK) + pointwise(layers.outputs)
    return pixels * round(before) + out_pixels * round(after)


def _find_tiles(layers: Layers, target: Target) -> list[Tile]:
    """Up to two: one for short or few images, and one for large ones. Each gains where it can fill the GPU."""
    down, across = windows(layers.depthwise.convolution)

    def clocks_per_pixel(tile: Tile, sizes: Sequence[tuple[int, int]]) -> float:
        """`sizes` stand in for the sides that the model leaves open."""
        total = 0.0
        for typical in sizes:
            height, width = (
                side.output if isinstance(side.output, int) else size
                for side, size in zip((down, across), typical, strict=True)
            )
            total += static(tile.count(1, height, width)) * _overlapped(tile.clocks) / max(height * width, 1)
        return total / len(sizes)

    found: list[Tile] = []
    to_beat: float = static(_separate_clocks(layers, down.stride * across.stride, 1))
    for shapes, sizes, blocks in ((_SMALL, _SMALL_IMAGES, 2), (_LARGE, _LARGE_IMAGES, 3)):
        fitting = [tile for shape in shapes if (tile := Tile(layers, *shape)).fits(target.max_shared_bytes // blocks)]
        best = min(fitting, key=partial(clocks_per_pixel, sizes=sizes), default=None)
        if best is not None and (when_full := clocks_per_pixel(best, [(best.height, best.width)])) < to_beat:
            found, to_beat = [*found, best], when_full
    return found


def choose_tiles(layers: Layers, target: Target) -> dict[Tile, Dim]:
    """Whether each tile runs at a size. Where none does, the layers' own kernels are expected to be faster."""
    (down, across), multiprocessors = windows(layers.depthwise.convolution), target.multiprocessors
    batch = layers.first.shape()[0]
    work = _separate_clocks(layers, batch * down.size * across.size, batch * down.output * across.output)
    best = work // multiprocessors + (2 if layers.expand else 1) * _LAUNCH_CLOCKS
    chosen: dict[Tile, Dim] = {}
    for tile in _find_tiles(layers, target):
        count = tile.count(batch, down.output, across.output)
        clocks = tile.clocks + (ceil_div(count, multiprocessors) - 1) * _overlapped(tile.clocks)
        wins = minimum(less(multiprocessors // 2, count), less(clocks, best))
        chosen = {earlier: select(wins, 0, when) for earlier, when in chosen.items()} | {tile: wins}
        best = select(wins, clocks, best)
    return {tile: when for tile, when in chosen.items() if when != 0}
