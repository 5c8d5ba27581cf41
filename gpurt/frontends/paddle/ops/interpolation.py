"""Resizing and sampling."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from onnx_ir import DataType, Value

from gpurt.frontends.paddle.lowering.builder import (
    Builder,
    Integers,
    Unsupported,
    known,
    known_integers,
    open_shape,
    rank,
)
from gpurt.frontends.paddle.lowering.layout import channels_first, restore_format
from gpurt.frontends.paddle.lowering.registry import choose, lowering
from gpurt.frontends.paddle.lowering.scope import Site

_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


@lowering(
    " ".join(f"{name}_interp desc:{name}_interp_v2" for name in _MODES),
    aliases={"scale_tensor": "Scale", "listed_scale": "scale"},
)
def interpolate(
    graph: Builder,
    x: Value,
    out_size: Value | None = None,
    size_tensor: Integers = (),
    scale_tensor: Value | None = None,
    *,
    interp_method: str,
    listed_scale: Sequence[float] = (),
    out_d: int = -1,
    out_h: int = -1,
    out_w: int = -1,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
    site: Site,
) -> Value:
    x = channels_first(graph, x, data_format)
    count = rank(x) - 2
    mode = choose("interp_method", interp_method, _MODES)
    centred = choose("align_mode", align_mode, {0: True, 1: False})
    if align_corners:
        transformation = "align_corners"
    elif mode == "cubic":
        transformation = "half_pixel"
    elif mode == "linear" and centred:
        # It differs from half_pixel in taking the first pixel, and not the middle, for an axis resized to 1.
        transformation = "pytorch_half_pixel"
    else:
        transformation = "asymmetric"
    rounding = "round_prefer_ceil" if align_corners else "floor"
    attributes = {"mode": mode, "coordinate_transformation_mode": transformation}
    attributes |= {"nearest_mode": rounding} if mode == "nearest" else {}

    factors = scale_tensor
    if factors is None and listed_scale and min(listed_scale) > 0:
        factors = graph.constant(listed_scale, DataType.FLOAT)
    sizes = size_tensor or out_size
    if not sizes and factors is None:
        sizes = [out_d, out_h, out_w][-count:]
        if min(sizes) <= 0:
            raise Unsupported("resizing with neither a size nor a scale")
    if not sizes:
        assert factors is not None
        # The first version of these ops, like corner alignment, takes its ratio from the whole sizes.
        from_sizes = align_corners or (site.program.dialect == "desc" and not site.operation.type.endswith("_v2"))
        given = known(factors)
        if given is not None:
            given = np.broadcast_to(given.reshape(-1), count)
            scales = graph.constant([1, 1, *given], DataType.FLOAT)
            if from_sizes and (given % 1).any():
                ratios = [Fraction(float(factor)).limit_denominator(10_000) for factor in given]
                grown = graph.multiply(graph.shape(x, 2), [ratio.numerator for ratio in ratios])
                sizes = graph.divide(grown, [ratio.denominator for ratio in ratios])
        else:
            spread = graph.op("Expand", graph.cast(factors, DataType.FLOAT), [count])
            scales = graph.op("Concat", np.ones(2, np.float32), spread, axis=0)
            if from_sizes:
                sizes = graph.multiply(graph.cast(graph.shape(x, 2), DataType.FLOAT), spread)
    if sizes:
        if mode == "cubic" and not align_corners and 1 in (known_integers(sizes) or ()):
            raise Unsupported("bicubic resizing to a single row or column")
        # ONNX's inference takes a vector of unknown length for an empty one.
        target = graph.reshape(graph.integers(graph.shape(x, 0, 2), sizes), [rank(x)])
        result = graph.op("Resize", x, None, None, target, **attributes)
    else:
        result = graph.op("Resize", x, None, scales, **attributes)
    result.shape = result.shape or open_shape(rank(x))
    return restore_format(graph, result, data_format)


@lowering("desc:grid_sampler pir:grid_sample")
def grid_sample(
    graph: Builder,
    x: Value,
    grid: Value,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Value:
    return graph.op(
        "GridSample",
        x,
        grid,
        mode=choose("mode", mode, {"bilinear": "linear", "nearest": "nearest"}),
        padding_mode=choose("padding_mode", padding_mode, {name: name for name in ("zeros", "border", "reflection")}),
        align_corners=int(align_corners),
    )


@lowering("affine_grid")
def affine_grid(graph: Builder, theta: Value, output_shape: Integers, *, align_corners: bool = True) -> Value:
    # Paddle takes the batch from theta, whatever the shape says.
    sizes = graph.integers(graph.length(theta, 0), graph.slice(graph.integers(output_shape), 0, 1))
    return graph.op("AffineGrid", theta, sizes, align_corners=int(align_corners))
