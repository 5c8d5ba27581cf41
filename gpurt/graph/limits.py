"""How large a model may be. All lie far above real models, and keep a small file from taking the machine."""

from gpurt.support.errors import Error

MOST_NODES = 200_000  # With those of subgraphs, and with each call of a function counted as its body.
MOST_NESTING = 24  # Control flow within control flow.
MOST_LOOP_NESTING = 8  # Each level can double the work of finding shapes.
MOST_CALL_DEPTH = 64  # Functions that call functions.
MOST_RANK = 32
MOST_TURNS = 10_000_000  # Of one run of a loop.


def require_at_most(limit: int, found: int, what: str, label: object) -> None:
    if found > limit:
        raise Error(
            f"{label}: expected at most {limit:,} {what}, found {found:,} or more. "
            "If the file is not damaged, simplify the model or split it, and export it again."
        )
