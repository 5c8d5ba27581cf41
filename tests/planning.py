"""Plans for a GPU, made without one and without compiling, and facts about them."""

from dataclasses import dataclass
from itertools import accumulate

from gpurt.build.assemble import make_plan
from gpurt.build.lower import lower
from gpurt.build.settings import Settings
from gpurt.graph.dims import evaluate, symbols_in
from gpurt.kernels_cuda.launch.site import Target
from gpurt.plan.arena import Placement, lifetimes
from gpurt.plan.report import input_sizes
from gpurt.plan.symbols import typical_sizes
from gpurt.plan.tensors import Lifetime

H100 = Target((9, 0), 132, 227 << 10)


def plan_for_h100(path, precision="fp32", target=H100, **settings):
    return make_plan(lower(path, Settings(target, precision, **settings)))


def layout_changes(plan):
    """Where images that are not channels-last occur: "input", "output", or the label of a launch in between."""
    (segment,) = plan.segments
    places = {tensor.buffer: "input" for tensor in segment.inputs.values()}
    places |= {tensor.buffer: "output" for tensor in segment.outputs.values()}
    found = {}
    for launch in segment.launches:
        for tensor in launch.tensors:
            # A pointwise convolution sees its image as one matrix, with leading sizes of 1.
            is_image = tensor.rank == 4 and tensor.buffer.lifetime is Lifetime.CALL and tensor.shape[0] != 1
            if is_image and tensor.strides[3] == 1 and tensor.shape[2:] != (1, 1):
                found.setdefault(tensor.buffer, places.get(tensor.buffer, launch.label))
    return list(found.values())


@dataclass(frozen=True)
class MemoryUse:
    arena_bytes: int
    live_bytes: int  # The largest set of tensors alive at once, which no arena can be smaller than.


def memory(plan, shapes):
    """For a plan whose sizes all follow from its inputs' shapes."""
    sizes = input_sizes(plan, shapes)
    arena = live = 0
    for segment in plan.segments:
        symbols = symbols_in(buffer.nbytes for buffer in segment.buffers)
        placement, spans = Placement(segment, typical_sizes(symbols, {})), lifetimes(segment)
        buffer_sizes = [evaluate(buffer.nbytes, sizes) for buffer in placement.buffers]
        changes = [0] * (len(segment.work) + 3)
        for buffer, nbytes in zip(placement.buffers, buffer_sizes, strict=True):
            changes[spans[buffer].start] += nbytes
            changes[spans[buffer].stop] -= nbytes
        arena, live = max(arena, placement.offsets(buffer_sizes)[1]), max(live, *accumulate(changes))
    return MemoryUse(arena, live)
