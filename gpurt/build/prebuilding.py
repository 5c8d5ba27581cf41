"""Fills the cache on one machine for the loads on another, such as while a container's image is made."""

import tempfile
from dataclasses import replace

from gpurt.build.assemble import plan_model
from gpurt.build.loading import CachedPlanner
from gpurt.build.lower import lower
from gpurt.build.self_check import trials
from gpurt.build.settings import Settings
from gpurt.build.stages import ModelFiles
from gpurt.device import compiler
from gpurt.device.source import KernelSource
from gpurt.frontends import locate, read_bytes
from gpurt.graph.collector import no_full_collections
from gpurt.kernels_cuda.launch.device_profile import DeviceProfile, read_profile
from gpurt.kernels_cuda.launch.site import Storage, Target
from gpurt.support import environment
from gpurt.support.errors import Error
from gpurt.support.fast_paths import FastPath


def as_tuned(target: Target) -> Target:
    """With the profile that GPURT_DEVICE_PROFILE names. No GPU is at hand to find one by."""
    path = environment.device_profile()
    return target if path is None else target.following(read_profile(path))


@no_full_collections()
def fill_cache(source: str, settings: Settings) -> tuple[int, str]:
    """For the CPU or a described GPU. Gives the model's number of kernels, and the reason if its plan is not kept."""
    _require_writable_cache()
    planner = CachedPlanner(ModelFiles(locate(source)), settings)
    kernels = planner(planner.lowered, Storage()).kernels
    if (target := settings.target) is not None:
        checked = _kernels_of_self_check(target) if environment.runs_self_check() else []
        compiler.compile_kernels(list(dict.fromkeys([*kernels, *checked])), target.capability)
    return len(kernels), planner.cache.obstacle


def _kernels_of_self_check(target: Target) -> list[KernelSource]:
    """The check itself needs the GPU, but need not wait for the compiler there."""
    untuned = replace(target, fast_paths=frozenset(FastPath), profile=DeviceProfile())
    suitable = (trial for trial in trials.TRIALS if trial.suits(untuned))
    graphs = (lower(read_bytes(trial.model), Settings(untuned, trial.precision)) for trial in suitable)
    return [kernel for lowered in graphs for kernel in plan_model(lowered, Storage()).kernels]


def _require_writable_cache() -> None:
    """A load passes over a cache that it cannot write, but here that would waste the whole build."""
    remedy = "Set GPURT_CACHE_DIR to a folder that you can write."
    if (folder := environment.cache_folder()) is None:
        raise Error(f"There is no home folder to hold the cache. {remedy}")
    try:
        for each in (folder / "graphs", folder / "kernels"):
            each.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=each).close()
    except OSError as error:
        raise Error(f"Cannot write to the cache {folder}: {error.strerror}. {remedy}") from error
