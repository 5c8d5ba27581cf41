"""Finds out which kernels and fast paths work on the GPU at hand, once for each kind of GPU."""

import threading
from concurrent.futures import Future
from contextvars import copy_context

from gpurt.build.self_check.record import Record
from gpurt.build.self_check.search import reach_verdict
from gpurt.build.self_check.verdict import Verdict
from gpurt.build.self_check.worker import CannotCheckError, Worker
from gpurt.device import Device
from gpurt.kernels_cuda.launch.site import Target
from gpurt.support import environment
from gpurt.support.notices import say_once

_verdicts: dict[Device, Future[Verdict]] = {}


def begin(gpu: Device) -> Future[Verdict]:
    """Returns at once, so that a model can be read while the check runs."""
    future: Future[Verdict] = Future()
    if not environment.runs_self_check():
        future.set_result(Verdict())
        return future
    if (known := _verdicts.setdefault(gpu, future)) is not future:
        return known

    def settle(verdict: Verdict | None) -> None:
        try:
            verdict = verdict or check(gpu)
            for warning in verdict.warnings():
                say_once(f"On {gpu.name}, {warning} `gpurt doctor` checks again.")
            future.set_result(verdict)
        except BaseException as error:
            del _verdicts[gpu]
            future.set_exception(error)

    if (recorded := Record(gpu).read()) is not None:
        settle(recorded)
    else:  # The context names the cache's folder.
        threading.Thread(target=copy_context().run, args=(settle, None), name="gpurt self-check", daemon=True).start()
    return future


def verdict_on(gpu: Device) -> Verdict:
    return begin(gpu).result()


def check(gpu: Device, *, retries_failures: bool = False) -> Verdict:
    """Of several processes that share a cache, one checks, and the others wait for its verdict."""
    record = Record(gpu)
    with record.locked():
        if (verdict := record.read()) is not None and not (retries_failures and verdict.warnings()):
            return verdict
        say_once(f"gpurt is checking its kernels on {gpu.name}. It does so once for each GPU and driver.")
        try:
            with Worker(gpu.index, record.cache_folder) as worker:
                verdict = reach_verdict(worker, Target.of(gpu, "fp32").fast_paths)
        except CannotCheckError as error:
            return Verdict(obstacle=str(error))  # It may not last, so it is not recorded.
        record.write(verdict)
    return verdict
