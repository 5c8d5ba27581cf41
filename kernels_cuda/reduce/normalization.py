"""Layer, RMS, instance, group and Lp normalisation."""

from dataclasses import replace

import numpy as np

from gpurt.graph.dims import product
from gpurt.graph.facts import FLOAT32, FLOATS, Operation
from gpurt.kernels_cuda.elementwise.elementwise import compute, copy
from gpurt.kernels_cuda.elementwise.formula import Formula
from gpurt.kernels_cuda.launch.launcher import launcher, literal
from gpurt.kernels_cuda.launch.site import Site
from gpurt.kernels_cuda.reduce.reduction import moments
from gpurt.kernels_cuda.reduce.rows import row_launches, takes_prologue
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import Tensor


def _declines(operation: Operation) -> str | None:
    others = [dtype for dtype in map(operation.dtype, operation.indices) if dtype not in FLOATS]
    return f"its kernel does not take {others[0]}" if others else None


def _takes_prologue(operation: Operation) -> bool:
    return operation.axis(-1) == operation.rank() - 1 and takes_prologue(operation)


def affine_formula(site: Site) -> Formula:
    affine = "{acc} = {acc} * {0} + {1};" if site.has(2) else "{acc} = {acc} * {0};"
    return site.formula.preceded_by(affine, *map(site.input, site.indices[1:]))


def norm_config(operation: Operation) -> dict[str, bool | float]:
    return {
        "centred": operation.op_type == "LayerNormalization",
        "epsilon": float(operation.attribute("epsilon", 1e-5)),
    }


@launcher(
    "LayerNormalization", "RMSNormalization", declines=_declines, takes_epilogue=True, takes_prologue=_takes_prologue
)
def layer_normalization(site: Site) -> list[Launch]:
    (producing, x), axis, out = site.computed_input(), site.axis(-1), site.output(channels_last=False)
    formula = affine_formula(site)
    if axis < x.rank - 1:
        flat = (*x.shape[:axis], product(x.shape[axis:]))
        operands = [
            site.reshaped(each.broadcast_to(x.shape), flat) if isinstance(each, Tensor) else each
            for each in formula.operands
        ]
        x, out, formula = site.reshaped(x, flat), site.reshaped(out, flat), replace(formula, operands=tuple(operands))
        producing = replace(producing, operands=(x,))
    config = norm_config(site)
    epsilon = int(np.float32(config.pop("epsilon")).view(np.uint32))  # As an argument, so that norms share a kernel.
    launches = row_launches(site, "reduce/normalization.cu", "layer_norm", (producing, x), axis, formula, out, **config)
    return [replace(launch, arguments=(*launch.arguments, epsilon)) for launch in launches]


@launcher("InstanceNormalization", "GroupNormalization", declines=_declines, takes_epilogue=True)
def group_normalization(site: Site) -> list[Launch]:
    """Statistics first, so that a few large images still fill the GPU; then one elementwise kernel."""
    x = site.input()
    batch, channels, *spatial = x.shape
    groups = site.attribute("num_groups", channels)
    per_group = 1 if groups == channels else channels // groups
    grouped = x.view((batch, groups, per_group, *spatial), (x.strides[0], x.strides[1] * per_group, *x.strides[1:]))
    statistics, launches = moments(site, grouped, range(2, grouped.rank))
    if per_group != 1:
        by_channel = Tensor.new(FLOAT32, (batch, groups, per_group, *statistics.shape[3:]))
        launches.append(copy(statistics, by_channel))
        statistics = by_channel
    ones, zeros = [1] * len(spatial), [0] * len(spatial)
    mean, variance = (statistics.view((batch, channels, *ones), (2 * channels, 2, *zeros), skip) for skip in (0, 1))
    scale, bias = (each.view((channels, *ones), (*each.strides, *zeros)) for each in map(site.input, (1, 2)))
    epsilon = literal(float(site.attribute("epsilon", 1e-5)))
    normalized = "{acc} = ({0} - {1}) * (rsqrtf({2} + " + epsilon + ") * {3}) + {4};"
    return [*launches, compute(site.formula.preceded_by(normalized, x, mean, variance, scale, bias), site.output())]


@launcher("LpNormalization", declines=_declines, takes_epilogue=True, takes_prologue=takes_prologue)
def lp_normalization(site: Site) -> list[Launch]:
    x, out, squares = site.computed_input(), site.output(channels_last=False), site.attribute("p", 2) == 2
    return row_launches(
        site, "reduce/normalization.cu", "lp_norm", x, site.axis(-1), site.formula, out, squares=squares
    )
