"""A pointwise convolution in one kernel with the depthwise one after it (see expansion.cu)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpurt.graph.dims import Dim, ceil_div, less, maximum, minimum, round_up, select, static
from gpurt.graph.facts import FLOAT32, Operation
from gpurt.graph.geometry.windows import Window, windows
from gpurt.kernels_cuda.conv.convolution import input_image
from gpurt.kernels_cuda.conv.fragments import GROUP, fragments, padded
from gpurt.kernels_cuda.conv.window import footprint, formula_with_bias, window_arguments, window_config
from gpurt.kernels_cuda.elementwise.epilogue import make_epilogue
from gpurt.kernels_cuda.launch.launcher import TypeName, kernel
from gpurt.kernels_cuda.launch.site import Site, Target, TileSums
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import CHANNEL_MULTIPLE, TO_CHANNELS_LAST, Tensor

_THREADS = 256
_ELEMENT_BYTES = 2
_K_STEP = 32
_MOST_STEPS_IN_FLIGHT = 6
_RUN = 4  # The most pixels that a thread filters at once.
_POSITIONS = 352  # Of a patch, for each pixel that the window moves down.
_STATIC_SHARED_BYTES = 2048
_NARROW, _WIDE = 16, 32  # A tile's columns: the fewest while there are rows to cut instead, and the most.
_MOST_SUMS = 8192  # Of an image. Every block of the next kernel reads them all.

# Modelled, in thousandths of a multiprocessor's clock for each element of the expanded tensor.
_EXTRA_FOR_EACH_INPUT = 1  # What its product costs here, beyond what it costs in the GEMM.
_ROUND_TRIP = 200  # Writing it to memory and reading it back.
_LAUNCH = 3_500_000


@dataclass(frozen=True, eq=False)
class Expansion:
    pointwise: Operation
    depthwise: Operation
    target: Target

    @cached_property
    def window(self) -> list[Window]:
        return windows(self.depthwise)

    @property
    def channels(self) -> int:
        return len(self.pointwise.fixed(1))

    @property
    def inputs(self) -> int:
        return self.pointwise.fixed(1).shape[1]

    @property
    def positions(self) -> int:
        return _POSITIONS * self.window[0].stride

    @property
    def plane_length(self) -> int:
        """The last run of a row may read past its end."""
        return self.positions + _RUN * self.window[1].stride | 1

    def shared_bytes(self, width: int) -> int:
        by_channel = (static(round_up(self.inputs, _K_STEP)) + self.plane_length) * _ELEMENT_BYTES
        return width * (by_channel + self.depthwise.fixed(1)[0].size * FLOAT32.itemsize)

    @cached_property
    def slice(self) -> int:
        """A block's channels, or 0 if their weights do not fit. Each slice reads the whole input again."""
        wastes_little = -self.channels % (2 * GROUP) < max(GROUP, self.channels // 8)
        widths = (2 * GROUP, GROUP) if wastes_little and self.inputs > GROUP else (GROUP,)
        room = self.target.max_shared_bytes - _STATIC_SHARED_BYTES
        return next((width for width in widths if self.shared_bytes(width) <= room), 0)

    @property
    def slices(self) -> int:
        return -(-self.channels // self.slice)

    @cached_property
    def tile(self) -> tuple[Dim, Dim]:
        """Height and width: as large as a patch allows, unless that would leave multiprocessors idle."""
        h, w = self.window
        height, width = maximum(h.output, 1), maximum(w.output, 1)
        wanted = maximum(self.target.multiprocessors // maximum(self.pointwise.shape()[0] * self.slices, 1), 1)
        worthwhile = maximum(
            minimum(wanted, ceil_div(width, _NARROW)), minimum(wanted // height, ceil_div(width, _RUN))
        )
        across = maximum(ceil_div(width, _WIDE // w.stride), worthwhile)
        tile_width = maximum(ceil_div(width, across), 1)
        pitch = ((tile_width - 1) * w.stride + w.span) // 2 * 2 + 1
        tallest = (self.positions // pitch - h.span) // h.stride + 1
        down = maximum(ceil_div(height, maximum(tallest, 1)), maximum(minimum(wanted // across, height), 1))
        return maximum(ceil_div(height, down), 1), tile_width

    @cached_property
    def when(self) -> Dim:
        """Whether it is expected to beat the two kernels, which it does unless the product is deep and large."""
        if not self.slice:
            return 0
        h, w = self.window
        halo = footprint(h, _NARROW) * footprint(w, _NARROW) / (_NARROW**2 * h.stride * w.stride)
        loss = round(self.inputs * halo * _EXTRA_FOR_EACH_INPUT) - _ROUND_TRIP
        elements = self.pointwise.shape()[0] * h.size * w.size * self.channels
        return 1 if loss <= 0 else less(elements * loss, _LAUNCH * self.target.multiprocessors)

    def packed(self) -> np.ndarray:
        """For each slice, its B fragments and then its taps as [taps, halves of a chunk, chunks, 4] floats."""
        weight = padded(self.pointwise.fixed(1)[:, :, 0, 0], self.slice, 1).reshape(self.slices, self.slice, -1)
        products = np.stack([fragments(part, CHANNEL_MULTIPLE) for part in weight])
        taps = padded(self.depthwise.fixed(1).reshape(self.channels, -1).astype(FLOAT32), self.slice, 1)
        taps = taps.reshape(self.slices, self.slice // 8, 2, 4, -1).transpose(0, 4, 2, 1, 3)
        parts = [np.ascontiguousarray(part).view(np.uint8).reshape(self.slices, -1) for part in (products, taps)]
        return np.concatenate(parts, axis=1)


def launch(
    layers: Expansion, first: Site, second: Site, inner: Tensor, out: Tensor, when: Dim, *, has_sums: bool
) -> tuple[Launch, TileSums | None]:
    """`inner` is what the first kernel would have written. With `has_sums`, each tile's results are also added up."""
    x, (h, w), (tile_height, tile_width) = input_image(first), layers.window, layers.tile
    expanding = make_epilogue(formula_with_bias(first), inner, TO_CHANNELS_LAST)
    filtering = make_epilogue(formula_with_bias(second), out, TO_CHANNELS_LAST)
    tiles = ceil_div(h.output, tile_height) * ceil_div(w.output, tile_width)
    sums = None
    if has_sums:
        table = Tensor.new(FLOAT32, (select(when, x.shape[0] * tiles, 0), inner.padded_channels))
        are_few = less(tiles, max(_MOST_SUMS // layers.channels, 8) + 1)
        sums = TileSums(table, select(when, select(are_few, tiles, 0), 0))
    k_steps = -(-layers.inputs // _K_STEP)
    is_plain = w.kernel <= 5 and len(first.formula.operands) <= 1 and not second.formula.operands
    source = kernel(
        "conv/expansion.cu",
        "expand_and_filter",
        expanding.named("Expanding") + filtering.named("Filtering"),
        First=TypeName("Expanding"),
        Second=TypeName("Filtering"),
        T=x.dtype,
        threads=_THREADS,
        resident_blocks=2 if is_plain else 1,
        pixel_stride=static(x.padded_channels),
        channels=layers.channels,
        slice=layers.slice,
        in_flight=-(-k_steps // -(-k_steps // _MOST_STEPS_IN_FLIGHT)),
        plane_length=layers.plane_length,
        run=_RUN,
        has_sums=has_sums,
        **window_config(layers.window),
    )
    arguments = (
        *(x, first.weight(layers.packed()), *window_arguments(layers.window), tile_height, tile_width),
        *(sums and sums.table, *expanding.unstored_arguments, *filtering.arguments),
    )
    blocks = x.shape[0] * tiles * layers.slices
    return Launch(source, blocks, _THREADS, arguments, layers.shared_bytes(layers.slice), when), sums
