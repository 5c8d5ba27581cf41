"""Paths that should be faster, but stay off until a GPU has shown them to be right and fast."""

import os
from enum import Enum

from gpurt.support.errors import Error

VARIABLE = "GPURT_EXPERIMENTS"


class Experiment(Enum):
    """A name stays valid once its path is the default, or is gone."""

    BRANCHES = "branches"
    BULK_COPIES = "bulk_copies"
    DEPENDENT_LAUNCH = "dependent_launch"
    FUSED_BLOCKS = "fused_blocks"
    WGMMA = "wgmma"


def chosen_experiments() -> frozenset[Experiment]:
    names = {name.strip().lower() for name in os.environ.get(VARIABLE, "").split(",")} - {""}
    known = {each.value: each for each in Experiment}
    if unknown := names - {*known, "all"}:
        raise Error(
            f"{VARIABLE} names {sorted(unknown)}, which gpurt does not have. "
            f"Use all, or some of these with commas between them: {', '.join(known)}."
        )
    return frozenset(each for name, each in known.items() if name in names or "all" in names)
