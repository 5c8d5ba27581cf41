"""Softmax and its logarithm, along any axis."""

from gpurt.kernels_cuda.launch.launcher import launcher, needs_floats
from gpurt.kernels_cuda.launch.site import Site
from gpurt.kernels_cuda.reduce.rows import row_launches, takes_prologue
from gpurt.plan.steps import Launch


@launcher("Softmax", "LogSoftmax", declines=needs_floats, takes_epilogue=True, takes_prologue=takes_prologue)
def softmax(site: Site) -> list[Launch]:
    axis = site.axis(-1)
    out = site.output(channels_last=axis == 1 and site.prefers_channels_last())
    logarithm = site.op_type == "LogSoftmax"
    return row_launches(
        site, "reduce/softmax.cu", "softmax", site.computed_input(), axis, site.formula, out, logarithm=logarithm
    )
