"""Checks and times gpurt on this machine's GPU, and writes one report. A missed target is not a failure."""

import argparse
import os
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import gpurt
from bench import machine, results, targets
from bench.gpu_check.report import Report
from bench.gpu_check.workers import Options, Worker
from gpurt.support import environment

_CHECKS = ("tiny", "lanes", "demo", "table", "models")
# The benchmark's stages, the most important first, each with its limit in seconds.
_TIMED = {"headline": 60, "gemm": 40, "sizes": 50, "start": 70, "fp32": 40, "untuned": 60}
_TINY_SECONDS, _TABLE_SECONDS, _SET_UP_SECONDS = 60, 170, 210
_SHARE_FOR_SET_UP = 0.6  # Of the whole limit.
# Some twenty workers share the cores.
_THREADS = {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2", "TORCHINDUCTOR_COMPILE_THREADS": "4"}


def _jobs(stages: set[str], folder: Path, table_seconds: float) -> list[tuple]:
    """Those with the most to do come first."""
    jobs: list[tuple] = []
    if stages & {"headline", "fp32"}:
        jobs += [("peers:pytorch", name, batch) for name in targets.HEADLINE for batch in targets.BATCHES]
    needed_by = {"headline": targets.HEADLINE, "fp32": targets.HEADLINE, "untuned": targets.UNTUNED}
    needed_by |= {"sizes": targets.SWEPT, "start": targets.STARTED}
    for name in (*targets.HEADLINE, "ocr_rec", "ocr_det", "ocr_cls", *targets.UNTUNED):
        if "models" in stages or any(name in needed_by.get(stage, ()) for stage in stages):
            jobs.append(("own:ocr_model" if name.startswith("ocr_") else "own:network", name))
    if "untuned" in stages:
        jobs += [("peers:pytorch", name, *targets.BATCHES) for name in targets.UNTUNED]
    single = {
        "gemm": ("gemm:products",),
        "lanes": ("commands:lanes", folder / "lanes.npz"),
        "demo": ("commands:demo",),
        "table": ("commands:table", folder / "table.txt", table_seconds),
    }
    return jobs + [job for stage, job in single.items() if stage in stages]


def run(options: Options, report: Report, limit: float) -> None:
    deadline = time.monotonic() + limit

    def end_of(seconds: float) -> float:
        return min(time.monotonic() + seconds, deadline)

    with ExitStack() as stack:

        def start(job: str, *arguments: object) -> Worker:
            stack.callback((worker := Worker(report, options, f"bench.gpu_check.{job}", *arguments)).end)
            return worker

        if "tiny" in options.stages:  # Alone, since it is timed.
            start("own:tiny").wait(min(_TINY_SECONDS, limit))
        os.environ.update(_THREADS | dict(os.environ))
        seconds = min(_SET_UP_SECONDS, _SHARE_FOR_SET_UP * limit)
        end, jobs = end_of(seconds), _jobs(set(options.stages), report.folder, min(_TABLE_SECONDS, seconds - 3))
        workers = {job: start(*job) for job in jobs}
        for job, worker in list(workers.items()):
            worker.wait(end - time.monotonic())
            if job[0].startswith("commands:"):  # Nothing of theirs may go on using the GPU.
                workers.pop(job).end()
        for stage in (each for each in _TIMED if each in options.stages):
            end = end_of(_TIMED[stage])
            for worker in workers.values():
                if (seconds := end - time.monotonic()) <= 0:
                    report.note(stage, "it ran out of time", True)
                    break
                worker.take_turn(stage, seconds)
            else:
                report.note(stage, "done")


def main() -> int:
    stages = (*_CHECKS, *_TIMED)
    parser = argparse.ArgumentParser("python -m bench.gpu_check", description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"of {', '.join(stages)}. bench is all from headline on")
    parser.add_argument("--output", type=Path, default=Path("build/gpu-check"), help="the report's folder")
    parser.add_argument("--limit", type=float, default=465, help="the most seconds for the whole run")
    parser.add_argument("--device", default="cuda", help="cuda or cuda:N")
    parser.add_argument("--seconds", type=float, default=Options.seconds, help="about how long to time each runner for")
    parser.add_argument("--sizes", type=int, default=Options.sizes, help="how many sizes a sweep visits")
    given = parser.parse_args()
    chosen = {each for name in given.stages or stages for each in (_TIMED if name == "bench" else [name])}
    if unknown := chosen - set(stages):
        parser.error(f"there is no stage {' or '.join(sorted(unknown))}. Choose from bench, {', '.join(stages)}")
    try:
        if (device := machine.choose_device(given.device)) == "cpu":
            parser.error("it needs a GPU. `make bench` times the CPU")
    except (gpurt.Error, ValueError) as error:
        parser.error(str(error))
    os.environ["GPURT_COMMIT"] = results.current_commit()
    os.environ["GPURT_CACHE_DIR"] = str((environment.cache_folder() or given.output / "cache").resolve())
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the workers are ended too.
    report = Report(given.output.resolve(), machine.describe(device))
    try:
        run(Options(device, chosen, given.seconds, given.sizes), report, given.limit)
    except KeyboardInterrupt:
        report.note("all", "it was interrupted", True)
    print("", *(line[:600] for line in report.conclusions()), f"\nSee {report.folder / 'report.md'}", sep="\n")
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
