"""A depthwise convolution in one kernel with the pointwise ones around it, so that no inner tensor reaches memory."""

from collections.abc import Mapping

from gpurt.graph.dims import Dim, static
from gpurt.graph.facts import BFLOAT16, FLOAT16, Operation
from gpurt.graph.geometry.windows import windows
from gpurt.kernels_cuda.conv.convolution import input_image
from gpurt.kernels_cuda.conv.separable_tiles import Tile
from gpurt.kernels_cuda.conv.separable_weights import Layers
from gpurt.kernels_cuda.conv.window import formula_with_bias, reads_own_pixel, window_arguments, window_config
from gpurt.kernels_cuda.elementwise.epilogue import make_epilogue
from gpurt.kernels_cuda.launch.launcher import TypeName
from gpurt.kernels_cuda.launch.site import Site
from gpurt.kernels_cuda.launch.thread_group import WARP
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import TO_CHANNELS_LAST, Tensor

_WIDEST_SPAN, _LONGEST_STRIDE = 7, 2  # The whole window is unrolled, and a patch grows with both.


def _is_fixed_convolution(operation: Operation) -> bool:
    if operation.op_type != "Conv" or operation.dtype() not in (FLOAT16, BFLOAT16):
        return False
    return all(operation.constant(index) is not None for index in operation.indices[1:])


def is_pointwise(operation: Operation) -> bool:
    if not _is_fixed_convolution(operation) or operation.attribute("group", 1) != 1:
        return False
    return reads_own_pixel(windows(operation))


def is_depthwise(operation: Operation) -> bool:
    if not _is_fixed_convolution(operation) or operation.shape(1)[:2] != (operation.attribute("group", 1), 1):
        return False
    return all(axis.span <= _WIDEST_SPAN and axis.stride <= _LONGEST_STRIDE for axis in windows(operation))


def launches(layers: Layers, tiles: Mapping[Tile, Dim], project: Site, out: Tensor) -> list[Launch]:
    """`tiles` says at which sizes each runs."""
    x = input_image(Site(layers.first.node, project.scope))
    h, w = window = windows(layers.depthwise.convolution)
    epilogue = make_epilogue(formula_with_bias(project), out, TO_CHANNELS_LAST)
    activations = {"ExpandActivation": layers.expand, "DepthwiseActivation": layers.depthwise}
    generated = "".join(layer.source(f"Generated{name}") for name, layer in activations.items() if layer)
    arguments = (x, project.weight(layers.packed()), *window_arguments(window), *epilogue.arguments)
    result: list[Launch] = []
    for tile, when in tiles.items():
        source = epilogue.kernel(
            "conv/separable.cu",
            "separable",
            generated,
            **{name: TypeName(f"Generated{name}") for name, layer in activations.items() if layer},
            T=x.dtype,
            expands=layers.expand is not None,
            pixel_stride=static(x.padded_channels),
            inner_channels=layers.inner_channels,
            stored_outputs=static(epilogue.stored_columns),
            **window_config(window),
            warps_h=tile.warps_h,
            warps_w=tile.warps_w,
            warp_rows=tile.warp_rows,
            resident_blocks=tile.resident_blocks(project.target),
            patch_height=tile.patch_height,
            phase_width=tile.phase_width,
            plane_length=tile.plane_length,
            mmas_m=tile.mmas_m,
            stored_taps=layers.stored_taps,
            packed_bytes=layers.packed_bytes,
            **layers.offsets,
        )
        blocks = tile.count(x.shape[0], h.output, w.output)
        result.append(
            Launch(source, blocks, WARP * tile.warps, arguments, tile.shared_bytes, when, is_alternative=bool(result))
        )
    return result
