"""What subcommands show: progress on a terminal only, and text that is plain everywhere."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


@contextmanager
def working(description: str, *, spins: bool = True) -> Iterator[Callable[[str], None]]:
    """Gives a function that changes the description. The spinner has a thread, which would disturb a timing."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    if spins:
        with Console(stderr=True).status(Text(description)) as status:
            yield lambda text: status.update(Text(text))
    else:
        with Live(Text(description), console=Console(stderr=True), auto_refresh=False, transient=True) as live:
            yield lambda text: live.update(Text(text), refresh=True)


def print_lines(lines: Iterable[str]) -> None:
    """Names from a file must not be able to steer the terminal."""
    text = "\n".join(lines)
    print("".join(each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in text))
