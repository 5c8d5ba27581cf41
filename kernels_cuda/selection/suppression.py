"""NonMaxSuppression, into a row for every box that could survive. Its second output counts the rows in use.

A sixth input is the count of the boxes, if they are padded.
"""

import numpy as np

from gpurt.graph.dims import bounds, less, maximum
from gpurt.graph.facts import FLOAT32, Operation
from gpurt.graph.shape_rules.selection import most_survivors
from gpurt.kernels_cuda.launch.launcher import kernel, launcher
from gpurt.kernels_cuda.launch.site import Site
from gpurt.kernels_cuda.launch.thread_group import MAX_THREADS
from gpurt.plan.steps import Launch
from gpurt.plan.tensors import Tensor

_FILE = "selection/suppression.cu"
_THREADS = 256
_UINT32 = np.dtype(np.uint32)


def _declines(operation: Operation) -> str | None:
    others = {operation.dtype(index) for index in (0, 1, 3, 4) if operation.has(index)} - {FLOAT32}
    return f"its kernel does not take {others.pop()}" if others else None


@launcher("NonMaxSuppression", declines=_declines)
def non_max_suppression(site: Site) -> list[Launch]:
    boxes, scores, limit = site.input(0), site.input(1), most_survivors(site)
    images, classes, size = scores.shape
    site.require(less(size, 2**32), "fewer than 2^32 boxes")
    groups = images * classes
    candidates = (boxes, *boxes.strides, scores, *scores.strides, classes, size, *map(site.optional, (3, 4, 5)))
    kept = Tensor.new(FLOAT32, (groups, limit, 4)), Tensor.new(_UINT32, (groups, limit)), Tensor.new(_UINT32, (groups,))
    # A lone class has a multiprocessor to itself, and usually all the candidates.
    threads = MAX_THREADS if classes == 1 and bounds(size)[1] > _THREADS else _THREADS
    source = kernel(_FILE, "suppress", threads=threads, centred=bool(site.attribute("center_point_box")))
    listing = (*kept, limit, groups, classes, site.output(channels_last=False), site.output(1))
    return [
        Launch(source, groups, threads, (*candidates, *kept, limit)),
        Launch(kernel(_FILE, "list_survivors", threads=_THREADS), maximum(groups, 1), _THREADS, listing),
    ]
