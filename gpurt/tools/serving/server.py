"""The HTTP server of `gpurt serve`, and a model that runs in its process."""

import asyncio
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import uvicorn

from gpurt.model import load
from gpurt.support.errors import Error
from gpurt.tools.serving.gateway import Gateway, Replicas
from gpurt.tools.serving.runner import Runner
from gpurt.tools.serving.service import Service
from gpurt.tools.serving.worker import Worker

_SIGNALS = (signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if sys.platform != "win32" else []))
_DRAIN_SECONDS = 20


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def on_signals(handler: Any) -> None:
    for number in _SIGNALS:
        if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # As nohup leaves it.
            signal.signal(number, handler)


@contextmanager
def until_stopped() -> Iterator[None]:
    """A signal to stop ends the block, and is no error."""
    before = {number: signal.getsignal(number) for number in _SIGNALS}
    on_signals(signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise Error(f"Cannot listen on {host!r}, port {port}: {reason}. Choose another --port or --host.") from None
    # Connections inherit it. Without it, a reply's body waits some 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_here(service: Service, listener: socket.socket, device: str) -> None:
    model = load(service.path, **{**service.recipe.options, "device": device})
    worker = Worker(Runner(model, service.recipe))
    answer_requests(service, listener, worker, 1, *asyncio.run(worker.describe()))


def answer_requests(
    service: Service, listener: socket.socket, replicas: Replicas, count: int, where: str, warning: str | None
) -> None:
    gateway = Gateway(service.name, service.recipe, service.limits, replicas)
    config = uvicorn.Config(
        gateway, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=_DRAIN_SECONDS
    )
    if reason := service.recipe.outline.why_unbatched:
        say(f"Requests run singly, because {reason}.")
    if warning:
        say(warning)
    host, port = listener.getsockname()[:2]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}/v2/models/{service.name}"
    print(f"Serving {url} with {count} replica(s) on {where}", flush=True)
    uvicorn.Server(config).run([listener])
