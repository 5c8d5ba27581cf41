"""Queues a segment's branches on several streams during a capture, which slots their events into a graph's edges."""

from collections.abc import Sequence
from itertools import accumulate

from gpurt.device import BoundLaunch, Device
from gpurt.device.dependent import PlainLauncher
from gpurt.plan.branches import MOST_STREAMS, Slot


class BranchRecorder:
    """Its streams only ever capture: the graph runs on whichever stream it is launched on."""

    def __init__(self, device: Device, launcher: PlainLauncher) -> None:
        self._device, self._launcher = device, launcher
        self._side_streams = [device.new_stream() for _ in range(MOST_STREAMS - 1)]
        self._events = [device.new_event()]

    def record(self, slots: Sequence[Slot], launches: Sequence[BoundLaunch], runs: Sequence[bool], origin: int) -> None:
        """`launches` are those of the segment's for which `runs` is true. `origin` must be capturing."""
        sides = [stream.handle for stream in self._side_streams[: max(slot.stream for slot in slots)]]
        streams, starts = [origin, *sides], [0, *accumulate(runs)]
        awaited = {earlier for slot in slots for earlier in slot.waits}
        self._events += [self._device.new_event() for _ in range(len(awaited) + 1 - len(self._events))]
        junction, events = self._events[0], dict(zip(awaited, self._events[1:], strict=False))

        junction.record(origin)
        for stream in sides:
            junction.make_wait(stream)
        after_kernel = [False] * len(streams)
        for index, slot in enumerate(slots):
            stream = streams[slot.stream]
            for earlier in slot.waits:
                events[earlier].make_wait(stream)
                after_kernel[slot.stream] = False
            if own := launches[starts[slot.launches.start] : starts[slot.launches.stop]]:
                self._launcher.launch_all(own, stream, after_kernel=after_kernel[slot.stream])
                after_kernel[slot.stream] = True
            if index in events:
                events[index].record(stream)
        for stream in sides:
            junction.record(stream)
            junction.make_wait(origin)
