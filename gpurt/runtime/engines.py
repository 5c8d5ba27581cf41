"""A segment that has TensorRT engines among its launches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpurt.device import BoundLaunch
from gpurt.plan.steps import BoundEngine
from gpurt.runtime.core.binding import Binding


@dataclass(slots=True)
class EngineBinding(Binding):
    engines: Sequence[tuple[int, BoundEngine]] = ()  # Each with the count of `launches` that come before it.
    _may_capture: bool = True

    def ready_for_capture(self) -> bool:
        """True at most once, when it has swapped each engine for a twin that a graph can hold."""
        if not self._may_capture:
            return False
        self._may_capture = False
        twins = [(position, twin) for position, engine in self.engines if (twin := engine.for_capture())]
        if len(twins) < len(self.engines):
            return False
        self.engines = twins
        return True

    def enqueue(self, launch_all: Callable[[Sequence[BoundLaunch], int], None], stream: int) -> None:
        done = 0
        for position, engine in self.engines:
            launch_all(self.launches[done:position], stream)
            engine.enqueue(stream)
            done = position
        launch_all(self.launches[done:], stream)
