"""Reads and inflates a request's body within a limit, and compresses a reply's."""

import asyncio
import re
import zlib

from starlette.requests import ClientDisconnect, Request

from gpurt.support.errors import Error

_WINDOWS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_PATIENCE = 60  # Seconds between pieces. A client that has stalled must not keep its place in the queue.


class RefusalError(Error):
    """One whose status is not 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _too_large(limit: int, when: str = "") -> RefusalError:
    return RefusalError(413, f"The request has over {limit:,} bytes{when}. Split it, or raise --max-request-mb.")


def number_in(request: Request, header: str) -> int | None:
    if (text := request.headers.get(header)) is None:
        return None
    if not re.fullmatch(r"[0-9]{1,20}", text):
        raise Error(f"Expected {header} to be a number of bytes, but found {text[:40]!r}.")
    return int(text)


async def read(request: Request, limit: int) -> bytes:
    if (number_in(request, "Content-Length") or 0) > limit:
        raise _too_large(limit)
    pieces, size = [], 0
    try:
        async with asyncio.timeout(_PATIENCE) as timeout:
            async for piece in request.stream():
                if (size := size + len(piece)) > limit:
                    raise _too_large(limit)
                pieces.append(piece)
                timeout.reschedule(asyncio.get_running_loop().time() + _PATIENCE)
    except (TimeoutError, ClientDisconnect):
        raise RefusalError(408, "The rest of the request did not arrive. Send it again.") from None
    return b"".join(pieces)


def inflate(body: bytes, encoding: str, limit: int) -> bytes:
    if (encoding := encoding.strip().lower()) in ("", "identity"):
        return body
    if encoding not in _WINDOWS:
        raise RefusalError(415, f"Expected Content-Encoding to be gzip or deflate, but found {encoding[:40]!r}.")
    inflater = zlib.decompressobj(_WINDOWS[encoding])
    try:
        inflated = inflater.decompress(body, limit + 1)
    except zlib.error as error:
        raise Error(f"The body is not in {encoding}, as Content-Encoding says it is: {error}.") from None
    if len(inflated) > limit:
        raise _too_large(limit, " once decompressed")
    if not inflater.eof or inflater.unused_data:
        raise Error(f"Expected the body to be one whole {encoding} stream, but it is cut short or goes on after it.")
    return inflated


def compress(body: bytes, accepted: str) -> tuple[bytes, str | None]:
    """Only for a client that names one encoding. Most list several unasked, and would lose more time than they save."""
    if (encoding := accepted.strip().lower()) not in _WINDOWS:
        return body, None
    return zlib.compress(body, 1, _WINDOWS[encoding]), encoding
