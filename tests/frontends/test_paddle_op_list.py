"""The manual's list of Paddle ops is the registry's. To rewrite it: python -m tests.frontends.test_paddle_op_list"""

from collections import defaultdict
from pathlib import Path

from gpurt.frontends.paddle.lowering.registry import LOWERINGS

MANUAL = Path(__file__).parents[2] / "docs/reference/paddle.md"
HEADER = "| Family | Ops |\n|---|---|\n"
# The PIR reader's own names for what is part of the format, and no op of Paddle's.
STRUCTURE = {"builtin_slice", "builtin_split", "combine", "unstored_parameter"}


def table():
    families = defaultdict(set)
    for (_, name), lowering in LOWERINGS.items():
        families[lowering.function.__module__.rpartition(".")[2].replace("_", " ").capitalize()].add(name)
    families.pop("Custom", None)  # Those that other tests define.
    return "".join(
        f"| {family} | {', '.join(f'`{name}`' for name in sorted(names - STRUCTURE))} |\n"
        for family, names in sorted(families.items())
    )


def test_manual_lists_the_registry():
    assert MANUAL.read_text().partition(HEADER)[2] == table(), __doc__


if __name__ == "__main__":
    MANUAL.write_text(MANUAL.read_text().partition(HEADER)[0] + HEADER + table())
