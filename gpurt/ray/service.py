"""A model as Ray Serve deployments: its replicas, and for Serve's own proxy a gateway in front of them."""

import asyncio
import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpurt.device.choosing import find_device
from gpurt.frontends import hub
from gpurt.frontends.locate import locate
from gpurt.model import load
from gpurt.ray import cluster
from gpurt.ray.shipping import Shipment
from gpurt.support.errors import Error
from gpurt.tools.serving import protocol
from gpurt.tools.serving.bodies import RefusalError
from gpurt.tools.serving.gateway import Gateway
from gpurt.tools.serving.limits import Limits, as_count, check_name
from gpurt.tools.serving.outline import LOAD_OPTIONS, Arrays
from gpurt.tools.serving.runner import Recipe, Runner

if TYPE_CHECKING:
    from ray.serve import Application

_LIMITS = tuple(field.name for field in dataclasses.fields(Limits))
_PADDING = ("pad", "buckets", "pad_axis")
_KEYS = ("model", "name", "replicas", *_LIMITS, *_PADDING, *LOAD_OPTIONS)
_BATCHES_EACH = 2  # So that a replica has its next batch at hand.
_ATTEMPTS = 2  # A request may be what killed its replica, so it is not tried on them all.
_PATIENCE = 300  # Seconds that a batch waits for a replica and its answer.


@dataclasses.dataclass(frozen=True)
class Service:
    """Checked without Ray."""

    name: str
    path: Path
    recipe: Recipe
    limits: Limits
    replicas: int | None

    @classmethod
    def of(cls, args: Mapping[str, Any]) -> "Service":
        if not isinstance(args, Mapping) or "model" not in args:
            raise Error(f'Expected a dict such as {{"model": "model.onnx", "name": "encoder"}}, but found {args!r}.')
        if unknown := [key for key in args if key not in _KEYS]:
            raise Error(f"No option is named {unknown[0]!r}. The options are {', '.join(_KEYS)}.")
        check_name(name := args.get("name", "model"))
        if (replicas := args.get("replicas")) is not None:
            replicas = as_count("replicas (--replicas)", replicas)
        limits = Limits(**{key: args[key] for key in _LIMITS if key in args})
        path = locate(args["model"])
        recipe = Recipe.of(path, {key: args[key] for key in LOAD_OPTIONS if key in args}, *map(args.get, _PADDING))
        protocol.model_metadata(name, recipe.outline)  # Raises for a type that the protocol lacks.
        return cls(name, path, recipe, limits, replicas)

    def bind(self, source: Shipment | str, placement: cluster.Placement) -> "Application":
        from ray import serve

        deployment = serve.deployment(
            name="Model",
            num_replicas=placement.workers,
            max_ongoing_requests=_BATCHES_EACH,
            max_constructor_retry_count=1,
            graceful_shutdown_wait_loop_s=0.2,
            logging_config={"enable_access_log": False},
            ray_actor_options={"num_gpus": placement.num_gpus, "num_cpus": placement.num_cpus},
        )
        return deployment(Replica).bind(source, placement.on_its_device(self.recipe))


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
    model = service.bind(args["model"] if is_on_hub else str(service.path.absolute()), placement)
    ingress = serve.deployment(
        name="Gateway",
        max_ongoing_requests=2 * service.limits.max_queue + 16,  # Room to refuse requests, and to answer probes.
        graceful_shutdown_wait_loop_s=0.2,
        ray_actor_options={"num_cpus": 0},
    )
    return ingress(Ingress).bind(service, model, placement.workers)


class Replica:
    def __init__(self, source: Shipment | str, recipe: Recipe) -> None:
        model = source.load(recipe.options) if isinstance(source, Shipment) else load(source, **recipe.options)
        self._runner = Runner(model, recipe)
        self._lock = asyncio.Lock()

    async def run(self, requests: list[Arrays]) -> list[Arrays | Exception]:
        async with self._lock:
            return await asyncio.to_thread(self._runner.run, requests)

    async def describe(self) -> tuple[str, str | None]:
        """Where it runs, and any warning about padding."""
        model = self._runner.model
        where = f"{model.device.partition(':')[0]} in {model.precision}"
        return where, await asyncio.to_thread(self._runner.padding_warning)


class ServeReplicas:
    def __init__(self, handle: Any, count: int) -> None:
        self._handle, self.slots = handle, count * _BATCHES_EACH

    async def run(self, requests: list[Arrays]) -> Sequence[Arrays | Exception]:
        from ray.exceptions import RayActorError
        from ray.serve.exceptions import RayServeException

        for _ in range(_ATTEMPTS if len(requests) == 1 else 1):
            try:
                async with asyncio.timeout(_PATIENCE):
                    return await self._handle.run.remote(requests)
            except (RayActorError, RayServeException) as error:
                logging.getLogger("gpurt").warning("A replica was lost: %s", error)
            except TimeoutError:
                raise RefusalError(503, "No replica answered in time. Try again.") from None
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
        self._gateway = Gateway(service.name, service.recipe, service.limits, ServeReplicas(model, count))
        if reason := service.recipe.outline.why_unbatched:
            logging.getLogger("gpurt").warning("gpurt runs requests singly, because %s.", reason)
        if service.recipe.padding.axes and (warning := (await model.describe.remote())[1]):
            logging.getLogger("gpurt").warning(warning)

    async def __call__(self, request: Any) -> Any:
        return await self._gateway.respond(request)
