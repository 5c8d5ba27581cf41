"""The threads that work together on one row or one sum (see thread_group.cuh)."""

from dataclasses import dataclass

from gpurt.graph.dims import Dim, ceil_div, less

WARP = 32
USUAL_THREADS, MAX_THREADS = 128, 1024


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def block_sizes(warps: Dim, multiprocessors: int) -> list[tuple[int, Dim]]:
    """The threads of a block, and when, for warps that share nothing. A few go to many multiprocessors."""
    are_few = less(warps, 2 * multiprocessors)
    return [(threads, when) for threads, when in ((WARP, are_few), (USUAL_THREADS, 1 - are_few)) if when != 0]


@dataclass(frozen=True)
class ThreadGroup:
    size: int
    spacing: int = 1  # From one of its threads to the next.

    @property
    def threads(self) -> int:
        """The most in a block."""
        return USUAL_THREADS if self._is_within_warp else self.size * self.spacing

    @property
    def _is_within_warp(self) -> bool:
        return self.size * self.spacing <= WARP

    @property
    def per_block(self) -> int:
        return self.threads // self.size

    @property
    def config(self) -> dict[str, int]:
        return {"threads": self.threads, "group_size": self.size, "spacing": self.spacing}

    def blocks(self, groups: Dim) -> Dim:
        return ceil_div(groups, self.per_block)

    def grids(self, groups: Dim, multiprocessors: int) -> list[tuple[Dim, int, Dim]]:
        """Blocks, threads, and when."""
        if not self._is_within_warp:
            return [(self.blocks(groups), self.threads, 1)]
        sizes = block_sizes(ceil_div(groups, WARP // self.size), multiprocessors)
        return [(ceil_div(groups, threads // self.size), threads, when) for threads, when in sizes]
