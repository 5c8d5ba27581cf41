"""What `gpurt serve` runs: replicas on Ray Serve, and the gateway in this process.

Serve's own proxy is not used. It has one address for a whole cluster, and reads a body of any size into memory.
"""

import contextlib
import logging
import os
import signal
import socket
import sys
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from gpurt.device.choosing import find_device
from gpurt.ray import cluster
from gpurt.ray.service import ServeReplicas, Service
from gpurt.ray.shipping import Shipment
from gpurt.support.errors import Error
from gpurt.tools.serving.gateway import Gateway

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_DRAIN_SECONDS = 20


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _on_signals(handler: Any) -> None:
    for number in _SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As nohup leaves it.
            signal.signal(number, handler)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise Error(f"Cannot listen on {host!r}, port {port}: {reason}. Choose another --port or --host.") from None


def serve_until_stopped(args: Mapping[str, Any], host: str, port: int) -> None:
    with _listen(host, port) as listener:
        service = Service.of(args)
        if service.recipe.options["device"] == "cuda" and not cluster.address_to_join():
            find_device("cuda")
        with contextlib.suppress(KeyboardInterrupt), _ray(), _deployed(service) as (handle, count):
            import uvicorn

            where, warning = handle.describe.remote().result()
            gateway = Gateway(service.name, service.recipe, service.limits, ServeReplicas(handle, count))
            config = uvicorn.Config(
                gateway, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=_DRAIN_SECONDS
            )
            if reason := service.recipe.outline.why_unbatched:
                _say(f"Requests run singly, because {reason}.")
            if warning:
                _say(warning)
            host, port = listener.getsockname()[:2]
            url = f"http://{f'[{host}]' if ':' in host else host}:{port}/v2/models/{service.name}"
            print(f"Serving {url} with {count} replica(s) on {where}", flush=True)
            uvicorn.Server(config).run([listener])


@contextlib.contextmanager
def _ray() -> Iterator[None]:
    import ray

    address = cluster.address_to_join()
    _say(f"Joining Ray at {address}" if address else "Starting Ray")
    before = {number: signal.getsignal(number) for number in _SIGNALS}
    _on_signals(signal.default_int_handler)
    # A replica that is computing can miss Serve's own 0.1 s, which would fill the log with warnings.
    os.environ.setdefault("RAY_SERVE_QUEUE_LENGTH_RESPONSE_DEADLINE_S", "1")
    try:
        cluster.init(logging_level=logging.ERROR, log_to_driver=False)
        _on_signals(signal.default_int_handler)  # Ray has set its own for SIGTERM.
        yield
    finally:
        _on_signals(signal.SIG_IGN)
        ray.shutdown()
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _deployed(service: Service) -> Iterator[tuple[Any, int]]:
    import ray
    from ray import serve
    from ray.serve._private.constants import SERVE_CONTROLLER_NAME, SERVE_NAMESPACE

    placement = cluster.place(service.recipe.options["device"], service.replicas, *cluster.resources())
    name = f"gpurt-{service.name}-{uuid.uuid4().hex[:8]}"  # An application of the same name would be replaced.
    controller = {"name": SERVE_CONTROLLER_NAME, "namespace": SERVE_NAMESPACE}
    starts_serve = controller not in ray.util.list_named_actors(all_namespaces=True)
    logging.getLogger("ray.serve").setLevel(logging.WARNING)
    _say(f"Loading {placement.workers} replica(s), as the Serve application {name}")
    for kind, each in (("GPU", placement.num_gpus), ("CPU", placement.num_cpus)):
        if cluster.address_to_join() and (needed := each * placement.workers) > ray.available_resources().get(kind, 0):
            _say(f"Waiting for {needed:g} {kind}(s) to be free. See `ray status`.")
    try:
        if starts_serve:
            serve.start(proxy_location="Disabled")
        try:
            handle = serve.run(service.bind(Shipment.of(service.path), placement), name=name, route_prefix=None)
        except RuntimeError as error:
            status = serve.status().applications.get(name)
            report = " ".join(each.message for each in status.deployments.values()) if status else str(error)
            cause = report.rpartition(f"{Error.__module__}.Error: ")[2]  # Without its traceback, if it is one of ours.
            raise Error(f"A replica could not start. {cause.strip()}") from None
        yield handle, placement.workers
    finally:
        _on_signals(signal.SIG_IGN)
        _say("Stopping")
        if cluster.address_to_join():
            serve.delete(name)
            if starts_serve and not serve.status().applications:
                serve.shutdown()
