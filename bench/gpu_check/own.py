"""gpurt's side: a tiny model on an empty cache, and each real model's checks and timings."""

import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import gpurt
from bench import machine, ocr, sweeps, targets
from bench.gpu_check.samples import Sample, checked_timing, network_on_cpu, network_samples, record_timing
from bench.gpu_check.workers import Link
from bench.starts import first_results
from gpurt.build import self_check
from gpurt.device.cache import caching_in
from gpurt.device.choosing import find_device
from gpurt.plan import report
from gpurt.support import environment
from gpurt.tools.doctor import trial
from gpurt.tools.profiling import timing

_LEVEL_SIZES_PER_SWEPT = 5  # So 1,000 in all.


def tiny(link: Link) -> None:
    gpu = find_device(link.options.device)
    with tempfile.TemporaryDirectory() as empty, caching_in(empty):
        start = time.perf_counter()
        with link.attempting("tiny", "the model"):
            lines = trial.run(link.options.device, "fp16").splitlines()
            said = [line for line in lines if line.startswith(("Self-check", "Fast paths"))]
            link.note("tiny", f"It was right, {time.perf_counter() - start:.1f} s after load(). {'. '.join(said)}")
        verdict = self_check.verdict_on(gpu)
        for warning in verdict.warnings():
            link.note("tiny", warning, True)
        if verdict.seconds is not None:
            link.record("self_check", "fp16", "gpurt", verdict.seconds * 1e3)
        shutil.copytree(empty, environment.cache_folder(), dirs_exist_ok=True)  # The later stages take its verdict.


def network(link: Link, name: str) -> None:
    from bench.export import exported
    from bench.networks import NETWORKS

    path, size, stages = exported(name), NETWORKS[name].size, link.options.stages
    timed = network_samples(name, targets.BATCHES)
    samples = list(timed.values())
    if "models" in stages and len(NETWORKS[name].open_axes) > 1:
        samples += network_samples(name, (3,), size * 9 // 16 if name == "unet" else size * 2 // 3).values()
    is_headline = name in targets.HEADLINE
    for stage, precision in ({"headline": "fp16", "fp32": "fp32"} if is_headline else {"untuned": "fp16"}).items():
        if "models" in stages or stage in stages:
            with link.attempting("models", f"{name} in {precision}"):
                model = _checked_model(link, name, path, precision, samples)
                for batch, sample in timed.items():
                    link.later(stage, f"{name}:{batch}", partial(_time, link, f"{name}:{batch}", model, sample))
    _plan_sizes_and_start(link, name, path, network_on_cpu(name), samples[0])


def ocr_model(link: Link, name: str) -> None:
    if (path := ocr.find(kind := name.removeprefix("ocr_"))) is None:
        link.note("models", f"{name} is left out, as {ocr.VARIABLE} does not name a folder with PP-OCR's ONNX files")
        return
    on_cpu = gpurt.load(path, "cpu", backend="onnxruntime" if machine.has("onnxruntime") else "native")
    samples = [Sample({"x": (x := ocr.pages(kind, shape))}, on_cpu(x)) for shape in ocr.SHAPES[kind]]
    for precision in ("fp16", "fp32") if "models" in link.options.stages else ():
        with link.attempting("models", f"{name} in {precision}"):
            _checked_model(link, name, path, precision, samples)
    _plan_sizes_and_start(link, name, path, on_cpu, samples[0])


def _checked_model(link: Link, name: str, path: Path, precision: str, samples: Sequence[Sample]) -> gpurt.Model:
    model = gpurt.load(path, link.options.device, precision)
    faults = [f"{step.node.op_type} ran on the host: {step.reason}" for step in report.fallbacks(model._plan)]
    for sample in samples:
        for call in ("first", "second", "third"):
            if fault := sample.fault(model(**sample.inputs), precision):
                faults.append(f"at {next(iter(sample.inputs.values())).shape}, in the {call} call, {fault}")
                break
    outcome = "; ".join(dict.fromkeys(faults)) or f"it agrees with the CPU at {len(samples)} sizes"
    link.note("models", f"{name} in {precision}: {outcome}", bool(faults))
    return model


def _time(link: Link, workload: str, model: gpurt.Model, sample: Sample) -> None:
    with timing.resident(model, sample.inputs) as work:
        result = checked_timing(link, work, lambda outputs: gpurt.to_numpy(*outputs.values()), sample, model.precision)
    record_timing(link, workload, model.precision, "gpurt", result)


def _plan_sizes_and_start(link: Link, name: str, path: Path, on_cpu: Callable[..., np.ndarray], sample: Sample) -> None:
    if name in targets.STARTED:
        link.later("start", name, partial(_start, link, name, path, sample))
    if name in targets.SWEPT and "sizes" in link.options.stages:
        model = gpurt.load(path, link.options.device, "fp16")
        link.later("sizes", name, partial(_sweep, link, name, sweeps.Sweep(name, model, on_cpu, link.options.sizes)))
        if name == "ocr_rec":
            link.later("sizes", f"{name}:level", partial(_level, link, name, model))


def _start(link: Link, name: str, path: Path, sample: Sample) -> None:
    for cache, milliseconds, result in first_results(path, sample.inputs.values(), link.options.device, "fp16"):
        assert (fault := sample.fault(result, "fp16")) is None, fault
        link.record(f"{name}:{cache}", "fp16", "gpurt", milliseconds)


def _sweep(link: Link, name: str, sweep: sweeps.Sweep) -> None:
    for visit, median, percentile_99 in sweep.visits():
        link.record(f"{name}:{visit}", "fp16", "gpurt", median, p99_ms=percentile_99)


def _level(link: Link, name: str, model: gpurt.Model) -> None:
    calls, times = sweeps.inputs_of(name, _LEVEL_SIZES_PER_SWEPT * link.options.sizes), []
    model(*max(calls, key=lambda inputs: inputs[0].size))
    level = machine.used_mb(model.device)
    for inputs in calls:
        start = time.perf_counter()
        model(*(array[:1] for array in inputs))  # A whole batch's scores would take most of the time to download.
        times.append((time.perf_counter() - start) * 1e3)
    link.record(
        f"{name}:level", "fp16", "gpurt", np.median(times).item(), growth_mb=machine.used_mb(model.device) - level
    )
