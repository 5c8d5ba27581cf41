"""The HTTP routes of the Open Inference Protocol, in front of whatever runs the batches."""

import asyncio
import json
import logging
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any, Protocol, TypeVar

from prometheus_client import generate_latest
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gpurt.support.errors import Error
from gpurt.tools.serving import bodies, metrics, protocol
from gpurt.tools.serving.batcher import Batcher
from gpurt.tools.serving.bodies import RefusalError
from gpurt.tools.serving.limits import Limits
from gpurt.tools.serving.outline import Arrays
from gpurt.tools.serving.runner import Recipe
from gpurt.tools.serving.worker import on_a_thread

_MODEL_ROUTE = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(/ready|/infer|)")
_SERVER_ROUTES = ("/v2", "/v2/health/live", "/v2/health/ready", "/metrics")
_HEADER_LENGTH = "Inference-Header-Content-Length"
_SMALL = 1 << 14  # Bytes that take less time to convert than a thread takes to wake.
_CONVERTERS = 2  # Parsed JSON takes ten times its size, so few requests may be parsed at once.
_Result = TypeVar("_Result")


class Replicas(Protocol):
    slots: int  # How many batches they take at once.

    async def run(self, requests: list[Arrays]) -> Sequence[Arrays | Exception]: ...

    async def is_ready(self) -> bool: ...


def _json(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(content), status, headers, "application/json")


async def _end_when_it_leaves(request: Request, deadline: asyncio.Timeout) -> None:
    """For a request whose body has been read, so that the only news is its client's leaving."""
    if (await request.receive())["type"] == "http.disconnect" and not deadline.expired():
        request.state.has_left = True
        deadline.reschedule(0)


class Gateway:
    """An ASGI application."""

    def __init__(self, name: str, recipe: Recipe, limits: Limits, replicas: Replicas) -> None:
        self._name, self._recipe, self._limits, self._replicas = name, recipe, limits, replicas
        self._metadata = protocol.model_metadata(name, recipe.outline)
        self._metrics = metrics.Metrics(name)
        self._batcher = Batcher(self._run, replicas.slots, limits.max_batch, limits.max_delay_ms / 1000)
        self._pending = 0
        self._converters = ThreadPoolExecutor(_CONVERTERS, "gpurt-convert")
        self._metrics.pending.set_function(lambda: self._pending)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self.respond(Request(scope, receive)))(scope, receive, send)

    async def respond(self, request: Request) -> Response:
        path = request.scope["path"].removeprefix(request.scope.get("root_path", "").rstrip("/")).rstrip("/")
        route = _MODEL_ROUTE.fullmatch(path)
        if not route and path not in _SERVER_ROUTES:
            return _json({"error": f"There is no such route. See /v2/models/{self._name}."}, 404)
        if route and (route[1] != self._name or route[2] not in (None, protocol.VERSION)):
            return _json({"error": f"Unknown model. This server has {self._name!r}, version {protocol.VERSION}."}, 404)
        action = route[3] if route else path
        methods = ("POST",) if action == "/infer" else ("GET", "HEAD")
        if request.method not in methods:
            return _json({"error": f"This route takes {methods[0]}."}, 405, {"Allow": ", ".join(methods)})
        match action:
            case "/infer":
                response = await self._admit(request)
                self._metrics.requests.labels(self._name, str(response.status_code)).inc()
                return response
            case "/ready" | "/v2/health/ready":
                ready = await self._replicas.is_ready()
                about = {"name": self._name} if route else {"live": True}
                return _json({**about, "ready": ready}, 200 if ready else 503)
            case "/v2/health/live":
                return _json({"live": True})
            case "/v2":
                return _json({"name": "gpurt", "version": version("gpurt"), "extensions": ["binary_tensor_data"]})
            case "/metrics":
                return Response(generate_latest(self._metrics.registry), media_type=metrics.CONTENT_TYPE)
        return _json(self._metadata)

    async def _admit(self, request: Request) -> Response:
        if self._pending >= self._limits.max_queue:  # Before the body is read, so that it bounds memory too.
            message = f"The queue is full, at {self._pending} requests. Try again, or raise --replicas or --max-queue."
            return _json({"error": message}, 503, {"Retry-After": "1"})
        self._pending += 1
        start = time.perf_counter()
        try:
            async with asyncio.timeout(self._limits.max_seconds) as deadline:
                response = await self._infer(request, deadline)
        except TimeoutError:
            if hasattr(request.state, "has_left"):
                return _json({"error": "The client left."}, 499)
            message = f"The request did not end within {self._limits.max_seconds:g} s. Raise --max-seconds."
            return _json({"error": message}, 504)
        except Error as error:
            return _json({"error": str(error)}, error.status if isinstance(error, RefusalError) else 400)
        except Exception as error:
            logging.getLogger("gpurt").exception("A request failed.")
            return _json({"error": f"The server failed with {type(error).__name__}. Its log has more."}, 500)
        finally:
            self._pending -= 1
        self._metrics.request_seconds.observe(time.perf_counter() - start)
        return response

    async def _infer(self, request: Request, deadline: asyncio.Timeout) -> Response:
        header_length = bodies.number_in(request, _HEADER_LENGTH)
        body = await bodies.read(request, self._limits.max_request_bytes)
        watcher = asyncio.create_task(_end_when_it_leaves(request, deadline))
        try:
            inference = await self._decode(body, header_length, request.headers.get("Content-Encoding", ""))
            outputs = await self._batcher.submit(inference.inputs, self._recipe.batch_key(inference.inputs))
            return await self._encode(inference, outputs, request.headers.get("Accept-Encoding", ""))
        finally:
            watcher.cancel()

    async def _decode(self, body: bytes, header_length: int | None, encoding: str) -> protocol.Inference:
        def decode() -> protocol.Inference:
            inflated = bodies.inflate(body, encoding, self._limits.max_request_bytes)
            return protocol.decode(inflated, header_length, self._recipe.outline, self._limits)

        return await self._convert(decode, is_slow=bool(encoding) or len(body) > _SMALL)

    async def _encode(self, inference: protocol.Inference, outputs: Arrays, accepted: str) -> Response:
        def encode() -> Response:
            content, length = protocol.encode(self._name, inference, outputs, self._limits.max_json_bytes)
            content, used = bodies.compress(content, accepted)
            headers = {
                key: str(value) for key, value in ((_HEADER_LENGTH, length), ("Content-Encoding", used)) if value
            }
            return Response(content, 200, headers, "application/octet-stream" if length else "application/json")

        arrays = [outputs[name] for name in inference.outputs]
        has_text = any(array.dtype.kind == "O" for array in arrays)  # Its size is not known yet.
        return await self._convert(encode, is_slow=has_text or sum(array.nbytes for array in arrays) > _SMALL)

    async def _convert(self, function: Callable[[], _Result], *, is_slow: bool) -> _Result:
        return await on_a_thread(self._converters, function) if is_slow else function()

    async def _run(self, requests: list[Arrays]) -> Sequence[Arrays | Exception]:
        self._metrics.batch_requests.observe(len(requests))
        with self._metrics.batch_seconds.time():
            return await self._replicas.run(requests)
