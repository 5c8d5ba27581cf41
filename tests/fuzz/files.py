"""Loads and runs damaged model files in a watched process: python -m tests.fuzz.files --mutants 10000."""

import argparse
import faulthandler
import logging
import math
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import threading
import traceback
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import gpurt
from gpurt import jit
from gpurt.graph import faults, limits
from gpurt.runtime.binding import Binder
from tests.fuzz.mutants import KINDS, make_mutant
from tests.planning import plan_for_h100

CPU_SECONDS = 10
WALL_SECONDS = 120
MOST_RESIDENT = 1 << 30
ADDRESS_SPACE = 2 << 30  # Beyond what the worker starts with.
MACHINE_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
# A valid model may ask for gigabytes in a call. "too large" counts those that only the worker's limit stopped.
PASSES = ("ran", "refused at load", "refused in a call", "last line", "too large")


def _status(field):
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) << 10


def _causes(error):
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _met_the_limit(error):
    """Whether it ran out of memory that the machine might have given."""
    for cause in _causes(error):
        if isinstance(cause, MemoryError):
            return not hasattr(cause, "shape") or math.prod(cause.shape) * cause.dtype.itemsize < MACHINE_BYTES
    return False


def _inputs(model, recorded, keeps_sizes):
    """The recorded inputs, bent to what the model now declares, so that the call gets past the first check."""
    arrays = []
    for index, spec in enumerate(model.inputs):
        array = recorded[index] if index < len(recorded) else np.ones(2, np.float32)
        if spec.shape is not None:
            old = (*array.shape, *[2] * len(spec.shape))
            shape = [size if isinstance(size, int) else old[axis] for axis, size in enumerate(spec.shape)]
            if array.ndim != len(shape) or not keeps_sizes:
                fits = len(shape) <= 32 and math.prod(max(size, 1) for size in shape) < 1 << 20
                array = np.resize(array, shape) if fits else array
        arrays.append(array if spec.dtype is None or spec.dtype.kind not in "biuf" else array.astype(spec.dtype))
    return arrays


def _load(mutant):
    if not mutant.is_layer:
        return [gpurt.load(mutant.path, device="cpu")]
    layer = jit.load(mutant.path, device="cpu")
    return [layer.function(name) for name in layer.function_names()]


def try_mutant(seed, folder):
    """Gives the outcome, and for one that is not plain, the details."""
    mutant, stage = make_mutant(seed, folder), "at load"
    try:
        models = _load(mutant)
        if seed // len(KINDS) % 3 == 0 and not mutant.is_layer:
            for segment in plan_for_h100(mutant.path, "fp16" if seed // len(KINDS) % 2 else "fp32").segments:
                Binder(segment, {})
        if _status("VmHWM") > MOST_RESIDENT:
            return "memory", f"{mutant.origin}: loading took {_status('VmHWM'):,} bytes"
        stage = "in a call"
        for model in models:
            model.explain()
            model(*_inputs(model, mutant.inputs, keeps_sizes=mutant.kind not in ("onnx", "layer")))
    except Exception as error:
        details = f"{mutant.origin}, {stage}\n{''.join(traceback.format_exception(error, limit=-3))[-2500:]}"
        if not isinstance(error, gpurt.Error):
            return "exception", details
        if _met_the_limit(error) or _status("VmHWM") > MOST_RESIDENT:
            return "memory" if stage == "at load" else "too large", details
        return ("last line", details) if isinstance(error, faults.UnforeseenError) else (f"refused {stage}", "")
    return ("too large", mutant.origin) if _status("VmHWM") > MOST_RESIDENT else ("ran", "")


def _work(seeds, attempt, root, results):
    warnings.simplefilter("ignore")
    logging.disable()
    limits.MOST_TURNS = 1000  # The real limit stops an endless loop only after minutes.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (_status("VmSize") + ADDRESS_SPACE,) * 2)
    faulthandler.enable(sys.__stderr__)
    faulthandler.register(signal.SIGPROF, sys.__stderr__, chain=True)  # Then the signal ends the process.
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        with tempfile.TemporaryDirectory(dir=root) as folder:
            outcome = attempt(seed, Path(folder))
        results.send(outcome)
        if _status("VmHWM") > MOST_RESIDENT:  # The mark never falls, so the next mutant needs a new process.
            results.send(None)
            return


def outcomes(seeds, attempt=try_mutant):
    """Yields (seed, outcome, details). A worker that dies or stalls is replaced."""
    pending, context = list(seeds), multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as root:
        while pending:
            receiver, sender = context.Pipe(duplex=False)
            worker = context.Process(target=_work, args=(pending, attempt, root, sender))
            worker.start()
            sender.close()
            try:
                while pending:
                    if not receiver.poll(WALL_SECONDS):
                        yield pending.pop(0), "hang", f"no answer in {WALL_SECONDS} s"
                        break
                    if (outcome := receiver.recv()) is None:
                        break
                    yield pending.pop(0), *outcome
            except EOFError:
                worker.join()
                outcome = "hang" if worker.exitcode == -signal.SIGPROF else "crash"
                yield pending.pop(0), outcome, f"exit code {worker.exitcode}"
            finally:
                worker.kill()
                worker.join()
                receiver.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mutants", type=int, default=10000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=min(os.cpu_count() or 1, 8))
    parser.add_argument("--verbose", action="store_true", help='also show "last line" and "too large"')
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Idle threads would spend the worker's CPU time.
    counts, failed = {kind: Counter() for kind in KINDS}, []
    seeds, lock = range(options.first_seed, options.first_seed + options.mutants), threading.Lock()

    def watch(worker):
        for seed, outcome, details in outcomes(s for s in seeds if s // len(KINDS) // 3 % options.workers == worker):
            with lock:
                counts[KINDS[seed % len(KINDS)]][outcome] += 1
                if outcome not in PASSES:
                    failed.append(seed)
                if outcome not in PASSES or (details and options.verbose):
                    print(f"Seed {seed}: {outcome}: {details}", flush=True)

    with ThreadPoolExecutor(options.workers) as pool:
        list(pool.map(watch, range(options.workers)))
    for kind, count in (counts | {"all": sum(counts.values(), Counter())}).items():
        print(f"{kind}: {dict(count.most_common())}")
    print(f"Failed seeds: {sorted(failed)}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
