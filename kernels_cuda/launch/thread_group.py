"""The threads that work together on one row or one sum (see thread_group.cuh)."""

from dataclasses import dataclass

from gpurt.graph.dims import Dim, ceil_div

WARP = 32
MAX_THREADS = 1024


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


@dataclass(frozen=True)
class ThreadGroup:
    size: int
    spacing: int = 1  # From one of its threads to the next.
    smallest_block: int = 64  # Small blocks spread a few rows over many multiprocessors.

    @property
    def threads(self) -> int:
        return max(self.size * self.spacing, self.smallest_block)

    @property
    def per_block(self) -> int:
        return self.threads // self.size

    @property
    def config(self) -> dict[str, int]:
        return {"threads": self.threads, "group_size": self.size, "spacing": self.spacing}

    def blocks(self, groups: Dim) -> Dim:
        return ceil_div(groups, self.per_block)
