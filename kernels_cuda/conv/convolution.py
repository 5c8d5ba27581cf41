"""Convolutions over images, plain and transposed, in channels-last layout."""

from dataclasses import dataclass

import numpy as np

from gpurt.graph.dims import Dim, round_up, static
from gpurt.graph.facts import Operation
from gpurt.graph.geometry.windows import Window, windows
from gpurt.kernels_cuda.conv import depthwise, stem
from gpurt.kernels_cuda.conv.window import (
    formula_with_bias,
    reads_own_pixel,
    require_countable_pixels,
    window_arguments,
    window_config,
)
from gpurt.kernels_cuda.elementwise.elementwise import copy
from gpurt.kernels_cuda.elementwise.epilogue import GEMM_VEC_SIZE, Epilogue, make_epilogue
from gpurt.kernels_cuda.gemm.matmul import multiply
from gpurt.kernels_cuda.gemm.packing import pack_b, packs_b
from gpurt.kernels_cuda.gemm.problem import GemmProblem, chunk_elements
from gpurt.kernels_cuda.gemm.tiles import launch_gemm
from gpurt.kernels_cuda.launch.launcher import can_pack, launcher, needs_floats
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import TO_CHANNELS_LAST, Tensor

_FILE = "conv/convolution.cu"


@dataclass(frozen=True)
class Lead:
    """A pointwise convolution whose terms come first in each sum."""

    x: Tensor
    weight: np.ndarray  # [filters, channels]


def _declines(operation: Operation) -> str | None:
    if operation.rank() != 4:
        return "its kernel takes only lines and images"
    if not can_pack(operation, 1):
        return "its weights are empty, or of open shape"
    return needs_floats(operation)


@launcher("Conv", "ConvTranspose", declines=_declines, takes_epilogue=True, takes_prologue=stem.suits)
def convolution(site: Site) -> list[Launch]:
    if stem.suits(site):
        return [stem.launch(site)]
    weight, groups, window = site.packable(1), site.attribute("group", 1), windows(site)
    x, out = input_image(site), site.output(strided=True)
    formula = formula_with_bias(site)
    if site.op_type == "Conv" and depthwise.suits(weight, groups, window):
        return depthwise.launch(site, x, weight, window, formula, out)
    epilogue = make_epilogue(formula, out, TO_CHANNELS_LAST, any_width=True)
    if site.op_type == "ConvTranspose":
        return _transposed(site, x, weight.reshape(groups, -1, *weight.shape[1:]), window, epilogue)
    return convolve(site, x, weight, epilogue)


def convolve(site: Site, x: Tensor, weight: np.ndarray, epilogue: Epilogue, zero_point: int = 0) -> list[Launch]:
    """A plain convolution of an `input_image`, which is padded with `zero_point`."""
    groups, window = site.attribute("group", 1), windows(site)
    if groups == 1 and reads_own_pixel(window):
        k = round_up(weight.shape[1], chunk_elements(x.dtype))
        return multiply(site, x.view((epilogue.rows, k), (_pixel_stride(x), 1)), weight[:, :, 0, 0], epilogue)
    by_group = weight.reshape(groups, 1, -1, *weight.shape[1:])
    return implicit_gemm(site, x, by_group, window, epilogue, zero_point=zero_point)


def _pixel_stride(x: Tensor) -> int:
    return static(round_up(x.padded_channels, chunk_elements(x.dtype)))


def input_image(site: Site) -> Tensor:
    """Each pixel is whole chunks. The weights fix the channels, even where the input's shape leaves them open."""
    require_countable_pixels(site)
    x, weight = site.input(), site.shape(1)
    channels = weight[0] if site.op_type == "ConvTranspose" else weight[1] * site.attribute("group", 1)
    if x.shape[1] != channels:
        x = x.view((x.shape[0], channels, *x.shape[2:]), x.strides)
    if _pixel_stride(x) == x.padded_channels:
        return site.scope.in_layout(x, channels_last=True)
    widened = Tensor.new(x.dtype, x.shape, TO_CHANNELS_LAST, chunk_elements(x.dtype))
    site.run_first(copy(x, widened))
    return widened


def _transposed(site: Site, x: Tensor, weight: np.ndarray, window: list[Window], epilogue: Epilogue) -> list[Launch]:
    """Output pixel `position * stride + phase` sums every stride-th tap from `phase` on, over inputs going back."""
    groups, channels, filters = weight.shape[:3]
    h, w = window
    taps = [-(-axis.span // axis.stride) for axis in window]
    spread = np.zeros((groups, channels, filters, taps[0] * h.stride, taps[1] * w.stride), weight.dtype)
    spread[..., : h.span : h.dilation, : w.span : w.dilation] = weight
    phased = spread.reshape(groups, channels, filters, taps[0], h.stride, taps[1], w.stride)
    flipped = phased.transpose(0, 4, 6, 2, 1, 3, 5)[..., ::-1, ::-1].reshape(groups, -1, filters, channels, *taps)
    plain = []
    for axis, count in zip(window, taps, strict=True):
        first, last = axis.before // axis.stride, (axis.before + axis.output - 1) // axis.stride
        plain.append(Window(axis.size, count, 1, 1, count - 1 - first, 0, last - first + 1))
    return implicit_gemm(site, x, flipped, plain, epilogue, window)


def _merge_groups(weight: np.ndarray, chunk: int) -> np.ndarray:
    """Joins groups, with zeros between them, until each starts on a chunk of channels and a vector of filters."""
    groups, phases, filters, channels, *taps = weight.shape
    divisors = (count for count in range(1, groups) if groups % count == 0)
    count = next((each for each in divisors if each * channels % chunk == each * filters % GEMM_VEC_SIZE == 0), groups)
    padded = static(round_up(count * filters, GEMM_VEC_SIZE)), static(round_up(count * channels, chunk))
    merged = np.zeros((groups // count, phases, *padded, *taps), weight.dtype)
    for index in range(count):
        top, left = index * filters, index * channels
        merged[:, :, top : top + filters, left : left + channels] = weight[index::count]
    return merged


def _filler_config(
    shape: tuple[int, ...], merged_groups: int, window: list[Window], spread: list[Window] | None
) -> dict[str, int]:
    """Which of the packed weights are the layer's own. It is empty if all that meet real data are."""
    groups, _, filters, channels, *_ = shape
    has_gaps = any(axis.span % axis.stride or axis.span > axis.kernel for axis in spread or ())
    if groups == merged_groups and not has_gaps:
        return {}
    config = {"own_filters": filters, "own_channels": channels}
    for name, axis in zip("hw", spread or window, strict=True):
        config[f"own_span_{name}"] = axis.span
        config[f"own_step_{name}"] = axis.dilation if spread else 1
    return config


def implicit_gemm(
    site: Site,
    x: Tensor,
    weight: np.ndarray,
    window: list[Window],
    epilogue: Epilogue,
    spread: list[Window] | None = None,
    zero_point: int = 0,
    lead: Lead | None = None,
) -> list[Launch]:
    """`weight` is [groups, phases, filters, channels, height, width]. `spread` is a ConvTranspose's window."""
    merged = _merge_groups(weight, chunk_elements(x.dtype))
    groups, phases, filters, channels, *_ = merged.shape
    h, w = window
    packed: np.ndarray = np.moveaxis(merged, 3, -1).reshape(groups, phases * filters, -1)
    lead_k = 0
    if lead is not None:
        leading = _merge_groups(lead.weight[None, None], chunk_elements(x.dtype))[0]
        packed, lead_k = np.concatenate([leading, packed], axis=2), leading.shape[2]
    k = packed.shape[2]
    if is_packed := packs_b(site, x.dtype, site.target):
        packed = pack_b(packed, x.dtype)
    zeros_at = packed.size if zero_point else -1
    if zero_point:
        packed = np.append(packed.astype(x.dtype), np.full(chunk_elements(x.dtype), zero_point, x.dtype))
    config = {
        "groups": groups,
        "channels": channels,
        "filters": filters,
        "pixel_stride": _pixel_stride(x),
        "lead_k": lead_k,
        "lead_stride": _pixel_stride(lead.x) if lead else 0,
        "zeros_at": zeros_at,
        **window_config(window),
        "is_transposed": spread is not None,
        "phases_h": spread[0].stride if spread else 1,
        "phases_w": spread[1].stride if spread else 1,
        **(_filler_config(weight.shape, groups, window, spread) if x.dtype.itemsize > 1 else {}),
    }
    m = x.shape[0] * h.output * w.output
    cropping: list[Dim] = [0] * 4
    if spread:
        cropping = [*(axis.output for axis in spread), *(axis.before % axis.stride for axis in spread)]
    arguments = (
        x,
        lead.x if lead else None,
        site.packed_weight(1, packed, x.dtype),
        m,
        *window_arguments(window),
        *cropping,
    )
    taps = max(h.kernel * w.kernel // (h.stride * w.stride), 1)
    problem = GemmProblem(_FILE, config, arguments, x.dtype, groups, m, phases * filters, k, is_packed, taps)
    return launch_gemm(site, problem, epilogue)
