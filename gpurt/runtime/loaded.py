"""What a plan keeps on a GPU for all its calls: kernels and weights. None of it changes after load."""

from collections.abc import Mapping

from gpurt.device import Device
from gpurt.device.dependent import has_dependent_launch
from gpurt.graph.dims import Symbol
from gpurt.plan.branches import find_branches, with_own_workspaces
from gpurt.plan.steps import Plan, Segment
from gpurt.plan.tensors import Buffer, Lifetime
from gpurt.runtime.binding import Binder
from gpurt.runtime.core.memory import upload_together
from gpurt.support.fast_paths import FastPath


def _binders(plan: Plan, preferred: Mapping[Symbol, int], *, with_branches: bool) -> dict[Segment, Binder]:
    binders = {}
    workspaces: dict[tuple[Buffer, int], Buffer] = {}
    for segment in plan.segments:
        branches = find_branches(segment, preferred) if with_branches else None
        spread = with_own_workspaces(segment, branches.schedule, workspaces) if branches else segment
        binders[segment] = Binder(spread, preferred, branches)
    return binders


class LoadedPlan:
    def __init__(self, plan: Plan, device: Device, preferred: Mapping[Symbol, int]) -> None:
        self.device = device
        self.launches_dependently = FastPath.DEPENDENT_LAUNCH in plan.fast_paths and has_dependent_launch(device)
        self.binders = _binders(plan, preferred, with_branches=FastPath.BRANCHES in plan.fast_paths)
        segments = [binder.segment for binder in self.binders.values()]
        self._buffers = list(dict.fromkeys(each for binder in self.binders.values() for each in binder.lasting_buffers))
        with device.activate():
            launches = [launch for segment in segments for launch in segment.launches]
            sources = [launch.kernel for launch in launches]
            kernels = dict(zip(sources, device.load_kernels(sources), strict=True))
            for launch in launches:
                kernels[launch.kernel].reserve_shared(launch.shared_bytes)
            self.kernels = {segment: [kernels[launch.kernel] for launch in segment.launches] for segment in segments}
            self._upload_weights()

    def buffers(self, lifetime: Lifetime) -> list[Buffer]:
        return [buffer for buffer in self._buffers if buffer.lifetime is lifetime]

    def _upload_weights(self) -> None:
        weights = self.buffers(Lifetime.MODEL)
        waiting = {buffer: buffer.data for buffer in weights if buffer.data is not None}
        memory, addresses = upload_together(self.device, list(waiting.values()))
        for buffer, address in zip(waiting, addresses, strict=True):
            buffer.data, buffer.uploaded = None, (memory, address)
        self.addresses = {buffer: buffer.uploaded[1] for buffer in weights if buffer.uploaded is not None}
