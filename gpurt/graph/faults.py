"""The last line of defence: an exception that no check foresaw still reaches the user as an `Error`."""

import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import onnx_ir as ir

from gpurt.support.errors import Error

_OURS = "This is a bug in gpurt. Please report it, with this message and the model."
_THE_FILES = (
    "The model is probably malformed: export it again. If other runtimes run it, report this as a bug in gpurt."
)


class UnforeseenError(Error):
    """Its cause is chained. The fuzzer counts these apart from proper refusals."""


def unforeseen(task: str, cause: Exception, verdict: str = _OURS) -> Error:
    """`task` ends the sentence "Cannot ..."."""
    if isinstance(cause, MemoryError):
        return Error(f"There is not enough memory to {task}. Free some, or check that the model's sizes are right.")
    return UnforeseenError(f"Cannot {task} ({type(cause).__name__}: {str(cause)[:300]}). {verdict}")


@contextmanager
def attempting(task: str, verdict: str = _OURS) -> Iterator[None]:
    """For work on a graph that has been checked, so that a failure is gpurt's own."""
    try:
        yield
    except Error:
        raise
    except Exception as cause:
        node = _node_in_hand(cause)
        place = "" if node is None else f" at {node.op_type} node {node.name!r}"
        raise unforeseen(task + place, cause, verdict) from cause


def reading(source: object) -> AbstractContextManager[None]:
    """Nothing has checked the file yet, so it is the likelier cause of a failure."""
    return attempting(f"read {source}", _THE_FILES)


def _node_in_hand(cause: Exception) -> ir.Node | None:
    """The node that the innermost failed call was working on. Taking it from the stack costs a pass nothing."""
    for frame, _ in reversed(list(traceback.walk_tb(cause.__traceback__))):
        for variable in (frame.f_locals.get("node"), *frame.f_locals.values()):
            if isinstance(variable, ir.Node):
                return variable
    return None
