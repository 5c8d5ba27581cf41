"""`gpurt serve` with several replicas or a cluster: they run on Ray Serve, and the gateway in this process.

Serve's own proxy is not used. It has one address for a whole cluster, and reads a body of any size into memory.
"""

import contextlib
import logging
import os
import signal
import socket
import uuid
from collections.abc import Iterator
from typing import Any

from gpurt.device.choosing import find_device
from gpurt.ray import cluster
from gpurt.ray.service import ServeReplicas, bind, direct
from gpurt.ray.shipping import Shipment
from gpurt.support.environment import ray_address
from gpurt.support.errors import Error
from gpurt.tools.serving.server import answer_requests, on_signals, say
from gpurt.tools.serving.service import Service


def serve_on_ray(service: Service, listener: socket.socket) -> None:
    if service.recipe.options["device"] == "cuda" and not ray_address():
        find_device("cuda")
    with _ray(), _deployed(service) as (handle, count):
        is_outside = (ray_address() or "").startswith("ray://")  # Such a client cannot reach the replicas itself.
        replicas = ServeReplicas(handle if is_outside else direct(handle), count)
        answer_requests(service, listener, replicas, count, *handle.describe.remote().result())


@contextlib.contextmanager
def _ray() -> Iterator[None]:
    import ray

    address = ray_address()
    say(f"Joining Ray at {address}" if address else "Starting Ray")
    # A replica that is computing can miss Serve's own 0.1 s, which would fill the log with warnings.
    os.environ.setdefault("RAY_SERVE_QUEUE_LENGTH_RESPONSE_DEADLINE_S", "1")
    os.environ.setdefault("RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD", "0")  # A replica has threads of its own.
    try:
        cluster.init(logging_level=logging.ERROR, log_to_driver=False)
        on_signals(signal.default_int_handler)  # Ray has set its own for SIGTERM.
        yield
    finally:
        on_signals(signal.SIG_IGN)
        ray.shutdown()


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
    say(f"Loading {placement.workers} replica(s), as the Serve application {name}")
    for kind, each in (("GPU", placement.num_gpus), ("CPU", placement.num_cpus)):
        if ray_address() and (needed := each * placement.workers) > ray.available_resources().get(kind, 0):
            say(f"Waiting for {needed:g} {kind}(s) to be free. See `ray status`.")
    try:
        if starts_serve:
            serve.start(proxy_location="Disabled")
        try:
            handle = serve.run(bind(service, Shipment.of(service.path), placement), name=name, route_prefix=None)
        except RuntimeError as error:
            status = serve.status().applications.get(name)
            report = " ".join(each.message for each in status.deployments.values()) if status else str(error)
            cause = report.rpartition(f"{Error.__module__}.Error: ")[2]  # Without its traceback, if it is one of ours.
            raise Error(f"A replica could not start. {cause.strip()}") from None
        yield handle, placement.workers
    finally:
        on_signals(signal.SIG_IGN)
        say("Stopping")
        if ray_address():
            serve.delete(name)
            if starts_serve and not serve.status().applications:
                serve.shutdown()
