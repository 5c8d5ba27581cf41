"""The process that runs the trials. It answers each line of its input with messages for `Worker`."""

import faulthandler
import json
import os
import sys
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from gpurt.build.assemble import assemble
from gpurt.build.lower import lower
from gpurt.build.self_check import worker
from gpurt.build.self_check.trials import TRIALS, Trial
from gpurt.build.self_check.verdict import Verdict
from gpurt.build.settings import Settings
from gpurt.device import Device, open_device
from gpurt.frontends import read_bytes
from gpurt.kernels_cuda.launch.device_profile import DeviceProfile
from gpurt.runtime.executors import Executor
from gpurt.support.fast_paths import FastPath


def _send(kind: str, **details: str) -> None:
    print(worker.MARK + json.dumps({"is": kind, **details}), flush=True)


def _load(trial: Trial, settings: Settings) -> Executor:
    return assemble(lower(read_bytes(trial.model), settings)).executor


def _load_for_gpu(trial: Trial, index: int, verdict: Verdict) -> Executor:
    gpu = Device(index)  # One of its own, since a device compiles for one model at a time.
    return _load(trial, Settings(gpu, trial.precision, verdict=verdict, device_profile=DeviceProfile()))


def _answer(gpu: Device, paths: Collection[str], failed_families: Collection[str], only: str | None) -> None:
    verdict = Verdict({x.value: "off" for x in FastPath if x.value not in paths}, dict.fromkeys(failed_families, "off"))
    trials = [x for x in TRIALS if only in (None, x.name) and x.family not in failed_families and x.suits(gpu)]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, len(TRIALS))) as pool:
        # The slowest to compile come last in the list, so they start first.
        loads = {trial: pool.submit(_load_for_gpu, trial, gpu.index, verdict) for trial in reversed(trials)}
        expected = {trial: _load(trial, Settings()).run(trial.inputs) for trial in trials}
    for trial in trials:
        _send("running", trial=trial.name, family=trial.family)
        try:
            load = loads.pop(trial)  # If it failed, that may have been another thread's doing.
            executor = _load_for_gpu(trial, gpu.index, verdict) if load.exception() else load.result()
            fault = trial.find_fault(executor, expected[trial], gpu.multiprocessors)
        except Exception as error:
            is_short_of_memory = isinstance(error, MemoryError) or "not enough free memory" in str(error)
            summary = " ".join(str(error).split())[:400].rstrip(".") or type(error).__name__
            return _send("obstacle" if is_short_of_memory else "raised", fault=f"failed ({summary})")
        if fault:
            return _send("wrong", fault=fault)
    return _send("done")


def main(index: int) -> None:
    gpu = open_device(index)
    for line in sys.stdin:
        # If the parent dies, a hung kernel must not hold the GPU for ever.
        faulthandler.dump_traceback_later(2 * worker.PREPARING_SECONDS, exit=True)
        _answer(gpu, **json.loads(line))


if __name__ == "__main__":
    main(int(sys.argv[1]))
