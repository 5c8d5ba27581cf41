"""DynamicQuantizeLinear: one launch for a small tensor, and two for a large one."""

import numpy as np

from gpurt.graph.dims import at_most, ceil_div, maximum, minimum
from gpurt.graph.facts import FLOAT32
from gpurt.kernels_cuda.elementwise.elementwise import compute
from gpurt.kernels_cuda.elementwise.formula import Formula
from gpurt.kernels_cuda.launch.launcher import either, kernel, launcher, needs_floats, only_when
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import Tensor

_THREADS, _RUN = 512, 8
_STEPS = 8  # Of a block's search. Up to here, repeating it in every block costs less than a launch.


@launcher("DynamicQuantizeLinear", declines=needs_floats)
def dynamic_quantize_linear(site: Site) -> list[Launch]:
    x, out = site.dense(), site.output(channels_last=False)
    scale, zero = (Tensor.new(np.dtype(dtype), ()) for dtype in (np.float32, np.uint8))
    site.set_output(scale, 1)
    site.set_output(zero, 2)
    source = kernel("reduce/dynamic_quantization.cu", "quantize_dynamically", T=x.dtype, threads=_THREADS, run=_RUN)
    steps, most_blocks = maximum(ceil_div(x.size, _THREADS * _RUN), 1), 2 * site.target.multiprocessors
    is_small = at_most(steps, _STEPS)
    whole = Launch(source, steps, _THREADS, (x, x.size, out, scale, zero, None, None), when=is_small)
    partials, arrivals = Tensor.new(FLOAT32, (most_blocks, 2)), site.workspace("range arrivals", np.dtype(np.uint32), 1)
    grid = (1, minimum(ceil_div(steps, 2), most_blocks))
    search = Launch(source, grid, _THREADS, (x, x.size, None, scale, zero, partials, arrivals))
    rounding = compute(Formula((x, scale, zero), result="scalar::quantize<unsigned char>(x0 / x1, x2)"), out)
    return either([whole], only_when(1 - is_small, [search, rounding]))
