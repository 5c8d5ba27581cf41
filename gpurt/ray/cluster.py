"""Starts or joins Ray, and shares its GPUs or CPUs among workers."""

import math
import os
import re
import socket
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

from gpurt.support.environment import ray_address
from gpurt.support.errors import Error
from gpurt.tools.serving.runner import Recipe


def init(**options: Any) -> None:
    """Joins the cluster at RAY_ADDRESS, or else starts one on 127.0.0.1 with no dashboard and no usage statistics.

    It does nothing if Ray has been started. The options are those of `ray.init`.
    """
    import ray
    from ray._private import node, ray_constants
    from ray.exceptions import AuthenticationError

    if ray.is_initialized():
        return
    address = options.pop("address", None) or ray_address() or "local"
    if address != "local":
        try:
            if found := re.fullmatch(r"(?:ray://)?\[?([^/\]]+)\]?:([0-9]{1,5})", address):
                socket.create_connection((found[1], int(found[2])), 10).close()  # Ray would keep trying for minutes.
            ray.init(address, **options)
        except (OSError, ValueError, AuthenticationError) as error:
            raise Error(f"Cannot join Ray at {address} ({error}). Check RAY_ADDRESS, or unset it.") from error
        return
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Ray's one switch for loopback. Despite its name, it holds on Linux too.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False
    if options.setdefault("include_dashboard", False):
        ray.init("local", **options)
        return
    # Even with both turned off, Ray starts the dashboard's process, which asks cloud metadata services where it is.
    with mock.patch.object(node.Node, "start_api_server", create=True):
        ray.init("local", **options)


@dataclass(frozen=True)
class Placement:
    workers: int
    num_gpus: float  # For each worker.
    num_cpus: float

    def on_its_device(self, recipe: Recipe) -> Recipe:
        """A worker that Ray gave no GPU must not take one that it finds."""
        return recipe if self.num_gpus else replace(recipe, options={**recipe.options, "device": "cpu"})


def place(device: str, workers: int | None, gpus: float, cpus: float) -> Placement:
    """By default, a worker for each GPU or else just one. More than there is room for share."""
    if device == "cuda" and not gpus:
        raise Error('A GPU was asked for, but Ray has none. See `ray status` and `gpurt doctor`, or use device "cpu".')
    if device == "cpu" or not gpus:
        return Placement(workers or 1, 0, 1 if (workers or 1) <= cpus else 0)
    workers = workers or math.ceil(gpus)
    return Placement(workers, math.floor(10_000 / math.ceil(workers / gpus)) / 10_000, 0)  # Ray's finest fraction.


def resources() -> tuple[float, float]:
    """The cluster's GPUs and CPUs."""
    import ray

    found = ray.cluster_resources()
    return found.get("GPU", 0), found.get("CPU", 0)
