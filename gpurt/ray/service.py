"""A model as Ray Serve deployments: its replicas, and for Serve's own proxy a gateway in front of them."""

import asyncio
import logging
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gpurt.device.choosing import find_device
from gpurt.frontends import hub
from gpurt.model import load
from gpurt.ray import cluster
from gpurt.ray.shipping import Shipment
from gpurt.tools.serving.bodies import RefusalError
from gpurt.tools.serving.gateway import Gateway
from gpurt.tools.serving.outline import Arrays
from gpurt.tools.serving.runner import Recipe, Runner
from gpurt.tools.serving.service import Service
from gpurt.tools.serving.worker import SLOTS, Worker

if TYPE_CHECKING:
    from ray.serve import Application

_ATTEMPTS = 2  # A request may be what killed its replica, so it is not tried on them all.


def bind(service: Service, source: Shipment | str, placement: cluster.Placement) -> "Application":
    from ray import serve

    deployment = serve.deployment(
        name="Model",
        num_replicas=placement.workers,
        max_ongoing_requests=SLOTS,
        max_constructor_retry_count=1,
        graceful_shutdown_wait_loop_s=0.2,
        logging_config={"enable_access_log": False},
        ray_actor_options={"num_gpus": placement.num_gpus, "num_cpus": placement.num_cpus},
    )
    return deployment(Replica).bind(source, placement.on_its_device(service.recipe))


def application(args: Mapping[str, Any]) -> "Application":
    """The Ray Serve application that speaks the Open Inference Protocol, for `serve.run` or a config's `import_path`.

    Args:
        args: "model", which every node must be able to read; any of the options of `gpurt serve` but host and port,
            with _ for -; and any of those of `gpurt.load`.
    """
    service = Service.of(args)
    import ray
    from ray import serve

    device, replicas = service.recipe.options["device"], service.replicas or 1
    if device == "cuda":  # An autoscaler may have yet to add them.
        placement = cluster.place(device, replicas, replicas, 0)
    elif ray.is_initialized():
        placement = cluster.place(device, service.replicas, *cluster.resources())
    else:  # `serve run` builds the application first.
        placement = cluster.place(device, replicas, find_device(device) is not None, os.cpu_count() or 1)
    is_on_hub = os.fspath(args["model"]).startswith(hub.SCHEME)
    model = bind(service, args["model"] if is_on_hub else str(service.path.absolute()), placement)
    ingress = serve.deployment(
        name="Gateway",
        max_ongoing_requests=2 * service.limits.max_queue + 16,  # Room to refuse requests, and to answer probes.
        graceful_shutdown_wait_loop_s=0.2,
        ray_actor_options={"num_cpus": 0},
    )
    return ingress(Ingress).bind(service, model, placement.workers)


class Replica(Worker):
    def __init__(self, source: Shipment | str, recipe: Recipe) -> None:
        model = source.load(recipe.options) if isinstance(source, Shipment) else load(source, **recipe.options)
        super().__init__(Runner(model, recipe))


def direct(handle: Any) -> Any:
    """Calls go straight to a replica over gRPC, at about half the cost of Ray's tasks and object references."""
    return handle.options(_by_reference=False)


class ServeReplicas:
    def __init__(self, handle: Any, count: int) -> None:
        self._handle, self.slots = handle, count * SLOTS

    async def run(self, requests: list[Arrays]) -> Sequence[Arrays | Exception]:
        from ray.exceptions import RayActorError
        from ray.serve.exceptions import RayServeException

        for _ in range(_ATTEMPTS if len(requests) == 1 else 1):
            response = self._handle.run.remote(requests)
            try:
                return await response
            except (RayActorError, RayServeException) as error:
                logging.getLogger("gpurt").warning("A replica was lost: %s", error)
            except asyncio.CancelledError:
                response.cancel()
                raise
        if len(requests) == 1:
            return [RefusalError(503, "Replicas stopped while running this request. See the server's log.")]
        # One of them may have killed the replica, as by using up its memory.
        return [result for inputs in requests for result in await self.run([inputs])]

    async def is_ready(self) -> bool:
        from ray import serve

        try:
            status = await asyncio.wait_for(asyncio.to_thread(serve.status), 10)
            states = status.applications[self._handle.app_name].deployments[self._handle.deployment_name].replica_states
        except Exception:  # The application, or the cluster, has gone.
            return False
        return any(state == "RUNNING" and count for state, count in states.items())


class Ingress:
    async def __init__(self, service: Service, model: Any, count: int) -> None:  # type: ignore[misc]
        self._gateway = Gateway(service.name, service.recipe, service.limits, ServeReplicas(direct(model), count))
        if reason := service.recipe.outline.why_unbatched:
            logging.getLogger("gpurt").warning("gpurt runs requests singly, because %s.", reason)
        if service.recipe.padding.axes and (warning := (await model.describe.remote())[1]):
            logging.getLogger("gpurt").warning(warning)

    async def __call__(self, request: Any) -> Any:
        return await self._gateway.respond(request)
