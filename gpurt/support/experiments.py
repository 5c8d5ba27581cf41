"""Paths that should be faster, but stay off until a GPU has shown them to be right and fast."""

from enum import Enum

from gpurt.support import environment
from gpurt.support.errors import Error


class Experiment(Enum):
    """A name stays valid once its path is the default, or is gone."""

    BRANCHES = "branches"
    BULK_COPIES = "bulk_copies"
    DEPENDENT_LAUNCH = "dependent_launch"
    FUSED_BLOCKS = "fused_blocks"
    WGMMA = "wgmma"


def chosen_experiments() -> frozenset[Experiment]:
    names = environment.experiment_names()
    known = {each.value: each for each in Experiment}
    if unknown := names - {*known, "all"}:
        raise Error(
            f"GPURT_EXPERIMENTS names {sorted(unknown)}, which gpurt does not have. "
            f"Use all, or some of these with commas between them: {', '.join(known)}."
        )
    return frozenset(each for name, each in known.items() if name in names or "all" in names)
