"""The last line against a damaged model: what no check foresaw still reaches the user as an `Error`."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpurt.support.errors import Error


class UnforeseenError(Error):
    """Its cause is chained. The fuzzer counts these apart from proper refusals."""


def unforeseen(task: str, cause: Exception) -> Error:
    if isinstance(cause, MemoryError):
        return Error(f"There is not enough memory to {task}. Free some, or check that the model's sizes are right.")
    return UnforeseenError(
        f"Cannot {task} ({type(cause).__name__}: {str(cause)[:300]}). The model is probably malformed: export it "
        "again. If other runtimes run it, report this as a bug in gpurt."
    )


@contextmanager
def attempting(task: str) -> Iterator[None]:
    """`task` ends the sentence "Cannot ..."."""
    try:
        yield
    except Error:
        raise
    except Exception as cause:
        raise unforeseen(task, cause) from cause
