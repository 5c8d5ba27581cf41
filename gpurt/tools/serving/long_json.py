"""JSON in pieces. One call of `json` holds the interpreter to its end, so on any thread it would stop the server."""

import json
import json.scanner
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from gpurt.runtime.stopping import stop_if_asked

PIECE_CHARACTERS = 1 << 16
PIECE_ELEMENTS = 1 << 12
_SCALARS = re.compile(r'[^\[\]{}"]*')
_SPACE = re.compile(r"[ \t\n\r]*")
_Items = TypeVar("_Items", bound=Sequence[Any] | Any)


def pieces(items: _Items) -> Iterator[_Items]:
    """Between two of them other threads get their turn, and a request that was given up ends."""
    for start in range(0, len(items), PIECE_ELEMENTS):
        stop_if_asked()
        yield items[start : start + PIECE_ELEMENTS]  # type: ignore[misc]


def loads(content: bytes) -> Any:
    """As `json.loads`."""
    if len(content) <= PIECE_CHARACTERS:
        return json.loads(content)
    decoder: Any = json.JSONDecoder()
    decoder.parse_array = _array
    decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    return decoder.decode(content.decode(json.detect_encoding(content), "surrogatepass"))


def _array(start: tuple[str, int], scan: Callable[[str, int], tuple[Any, int]]) -> tuple[list[Any], int]:
    """From after its opening bracket. Runs of numbers go to `json`'s quick parser."""
    (text, position), items = start, list[Any]()
    while True:
        stop_if_asked()
        end = _end(_SCALARS, text, position, position + PIECE_CHARACTERS)
        stop = end if text.startswith("]", end) else text.rfind(",", position, end)
        if stop >= 0:
            try:
                run = json.loads(f"[{text[position:stop]}]")
            except json.JSONDecodeError as error:
                raise json.JSONDecodeError(error.msg, text, position + error.pos - 1) from None
            if not run and (items or text[stop] == ","):
                raise json.JSONDecodeError("Expecting value", text, stop)
            items += run
        elif not items and text.startswith("]", stop := _end(_SPACE, text, position)):
            pass
        else:
            position = _end(_SPACE, text, position)
            try:
                item, position = scan(text, position)
            except StopIteration:
                raise json.JSONDecodeError("Expecting value", text, position) from None
            items.append(item)
            stop = _end(_SPACE, text, position)
        if text.startswith("]", stop):
            return items, stop + 1
        if not text.startswith(",", stop):
            raise json.JSONDecodeError("Expecting ',' delimiter", text, stop)
        position = stop + 1


def _end(pattern: re.Pattern[str], text: str, start: int, limit: int | None = None) -> int:
    match = pattern.match(text, start, len(text) if limit is None else limit)
    assert match is not None
    return match.end()
