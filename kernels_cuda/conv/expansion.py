"""A pointwise convolution in one kernel with the depthwise one after it (see expansion.cuh)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from gpurt.graph.dims import Dim, at_most, ceil_div, less, maximum, minimum, product, round_up, select, static
from gpurt.graph.facts import FLOAT32, Operation
from gpurt.graph.geometry.windows import Window, windows
from gpurt.kernels_cuda.conv.convolution import input_image
from gpurt.kernels_cuda.conv.fragments import GROUP, fragments, padded
from gpurt.kernels_cuda.conv.window import footprint, formula_with_bias, window_arguments, window_config
from gpurt.kernels_cuda.elementwise.epilogue import make_epilogue
from gpurt.kernels_cuda.launch.launcher import ConfigValue, TypeName, kernel
from gpurt.kernels_cuda.launch.site import Site, Target, TileSums
from gpurt.plan.steps import Argument, Launch
from gpurt.plan.tensors import CHANNEL_MULTIPLE, TO_CHANNELS_LAST, Tensor

THREADS = 256
_ELEMENT_BYTES = 2
_K_STEP = 32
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
    most_steps_in_flight: ClassVar[int] = 6  # More would spill.

    @cached_property
    def window(self) -> list[Window]:
        return windows(self.depthwise)

    @property
    def channels(self) -> int:
        return len(self.pointwise.fixed(1))

    @property
    def inputs(self) -> int:
        return self.pointwise.fixed(1).shape[1]

    def positions(self, width: int) -> int:
        """The most in a patch of so many channels."""
        return _POSITIONS * self.window[0].stride

    def pitch(self, tile_width: Dim) -> Dim:
        w = self.window[1]
        return ((tile_width - 1) * w.stride + w.span) // 2 * 2 + 1

    def plane_length(self, width: int) -> int:
        """The last run of a row may read past its end."""
        return self.positions(width) + _RUN * self.window[1].stride | 1

    def shared_bytes(self, width: int) -> int:
        by_channel = (static(round_up(self.inputs, _K_STEP)) + self.plane_length(width)) * _ELEMENT_BYTES
        return width * (by_channel + self.depthwise.fixed(1)[0].size * FLOAT32.itemsize)

    @property
    def most_blocks(self) -> int:
        """That run at once, each with a multiprocessor to itself."""
        return self.target.multiprocessors

    @property
    def run(self) -> int:
        """A long run's footprint would spill."""
        return _RUN if footprint(self.window[1], _RUN) <= 9 else _RUN // 2

    @property
    def tiles(self) -> Dim:
        """Of one image."""
        return product(ceil_div(axis.output, size) for axis, size in zip(self.window, self.tile, strict=True))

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
        wanted = maximum(self.most_blocks // maximum(self.pointwise.shape()[0] * self.slices, 1), 1)
        worthwhile = maximum(
            minimum(wanted, ceil_div(width, _NARROW)), minimum(wanted // height, ceil_div(width, _RUN))
        )
        across = maximum(ceil_div(width, _WIDE // w.stride), worthwhile)
        tile_width = maximum(ceil_div(width, across), 1)
        tallest = (self.positions(self.slice) // self.pitch(tile_width) - h.span) // h.stride + 1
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
        self,
        file: str,
        function: str,
        sites: Sequence[Site],
        results: Sequence[Tensor],
        when: Dim,
        *more: Argument,
        **config: ConfigValue,
    ) -> Launch:
        """Of the layers' `results`, only the last reaches memory."""
        x, packed = input_image(sites[0]), self.packed()
        epilogues = [
            make_epilogue(formula_with_bias(site), result, TO_CHANNELS_LAST, any_width=True)
            for site, result in zip(sites, results, strict=True)
        ]
        names = ("First", "Second", "Third")[: len(sites)]
        k_steps, operands = -(-self.inputs // _K_STEP), [len(site.formula.operands) for site in sites]
        is_plain = self.window[1].kernel <= 5 and max(operands) <= 1 and not operands[1]
        in_flight = -(-k_steps // -(-k_steps // self.most_steps_in_flight))
        has_spare_registers = not is_plain or (in_flight <= 4 and not operands[0])
        source = kernel(
            file,
            function,
            "".join(epilogue.named(f"{name}Epilogue") for name, epilogue in zip(names, epilogues, strict=True)),
            **{name: TypeName(f"{name}Epilogue") for name in names},
            T=x.dtype,
            threads=THREADS,
            resident_blocks=2 if is_plain else 1,
            slice=self.slice,
            in_flight=in_flight,
            planes_together=min(self.slice // GROUP, 1 + has_spare_registers),
            run=self.run,
            **window_config(self.window, stride_h_is_an_argument=True),
            **config,
        )
        *inner, last = epilogues
        arguments: list[Argument] = [x, sites[0].weight(packed), *window_arguments(self.window), *self.tile]
        arguments += [self.window[0].stride, self.channels, x.padded_channels, packed.shape[1]]
        arguments.append(self.plane_length(self.slice))
        arguments += [*(word for each in inner for word in each.unstored_arguments), *last.arguments, *more]
        blocks = x.shape[0] * self.tiles * self.slices
        return Launch(source, blocks, THREADS, arguments, self.shared_bytes(self.slice), when)


def launch(layers: Expansion, sites: Sequence[Site], when: Dim, *, has_sums: bool) -> Launch:
    """With `has_sums`, each tile's results are also added up, and the scope is told."""
    scope, table = sites[0].scope, None
    results = [scope.tensor(site.result) for site in sites]
    if has_sums:
        table = Tensor.new(FLOAT32, (select(when, results[0].shape[0] * layers.tiles, 0), results[0].padded_channels))
        are_few = at_most(layers.tiles, max(_MOST_SUMS // layers.channels, 8))
        scope.sums[sites[1].result] = TileSums(table, select(when, select(are_few, layers.tiles, 0), 0))
    return layers.launch("conv/expansion.cu", "expand_and_filter", sites, results, when, table)
