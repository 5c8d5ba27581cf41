"""What a plan keeps on a GPU for all its calls: kernels and weights. None of it changes after load."""

from collections.abc import Mapping
from typing import TypeAlias

from gpurt.device import Device
from gpurt.device.dependent import has_dependent_launch
from gpurt.device.source import KernelSource
from gpurt.graph.dims import Symbol
from gpurt.plan.branches import find_branches, with_own_workspaces
from gpurt.plan.steps import Plan, Segment
from gpurt.plan.tensors import Buffer, Lifetime
from gpurt.runtime.binding import Binder
from gpurt.runtime.core.memory import allocate_together
from gpurt.runtime.recordings import Recorder
from gpurt.support.fast_paths import FastPath
from gpurt.support.mapped import forget_pages

Binders: TypeAlias = dict[Segment, Binder]


def make_binders(plan: Plan, preferred: Mapping[Symbol, int]) -> Binders:
    """They are cached with the plan, so they hold only what `gpurt.build.snapshot` can store, and nothing of a GPU."""
    with_branches = FastPath.BRANCHES in plan.fast_paths
    binders = {}
    workspaces: dict[tuple[Buffer, int], Buffer] = {}
    for segment in plan.segments:
        branches = find_branches(segment, preferred) if with_branches else None
        spread = with_own_workspaces(segment, branches.schedule, workspaces) if branches else segment
        binders[segment] = Binder(spread, preferred, branches)
        if FastPath.ANY_SIZE in plan.fast_paths:
            binders[segment].plan_recordings(preferred)
    return binders


def kernels_of(binders: Binders) -> list[KernelSource]:
    working = (launch.kernel for binder in binders.values() for launch in binder.segment.launches)
    idle = (each for binder in binders.values() for each in binder.idle_kernels.values())
    return list(dict.fromkeys([*working, *idle]))


class LoadedPlan:
    def __init__(self, plan: Plan, device: Device, binders: Binders) -> None:
        self.device = device
        self.launches_dependently = FastPath.DEPENDENT_LAUNCH in plan.fast_paths and has_dependent_launch(device)
        self.binders = binders
        segments = [binder.segment for binder in self.binders.values()]
        self._buffers = list(dict.fromkeys(each for binder in self.binders.values() for each in binder.lasting_buffers))
        with device.activate():
            launches = [launch for segment in segments for launch in segment.launches]
            sources = kernels_of(binders)
            self.kernels = dict(zip(sources, device.load_kernels(sources), strict=True))
            for launch in launches:
                self.kernels[launch.kernel].reserve_shared(launch.shared_bytes)
            self._upload_weights()
        self.recorders = {
            binder: Recorder(device, binder, self.kernels, self.launches_dependently)
            for binder in binders.values()
            if binder.outlines or binder.schedule
        }

    def buffers(self, lifetime: Lifetime) -> list[Buffer]:
        return [buffer for buffer in self._buffers if buffer.lifetime is lifetime]

    def _upload_weights(self) -> None:
        weights = self.buffers(Lifetime.MODEL)
        waiting = {buffer: buffer.data for buffer in weights if buffer.data is not None}
        memory, addresses = allocate_together(self.device, [data.nbytes for data in waiting.values()])
        stream = self.device.new_stream()
        for data, address in zip(waiting.values(), addresses, strict=True):
            self.device.upload(address, data.ctypes.data, data.nbytes, stream.handle)
            forget_pages(data)
        self.device.synchronize(stream.handle)
        for buffer, address in zip(waiting, addresses, strict=True):
            buffer.data, buffer.uploaded = None, (memory, address)
        self.addresses = {buffer: buffer.uploaded[1] for buffer in weights if buffer.uploaded is not None}
