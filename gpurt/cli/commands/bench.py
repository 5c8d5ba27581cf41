"""`gpurt bench`."""

import json
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import gpurt
from gpurt.cli import files, options, samples, sweeps
from gpurt.cli.terminal import print_lines, working


def bench(
    source: options.ModelSource,
    inputs: options.InputFiles = None,
    shapes: options.Shapes = None,
    named_sizes: Annotated[
        list[str] | None,
        typer.Option("--sweep", metavar="SIZE=64..640", help="Values for an open size, by name. Repeat for each."),
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = "fp32",
    backend: options.Backend = "native",
    calibration: options.Calibration = None,
    keep_fp32: options.KeepFp32 = None,
    seconds: Annotated[float, typer.Option("--seconds", metavar="SECONDS", help="About how long to time for.")] = 2.0,
    plot: Annotated[Path | None, typer.Option(metavar="FILE.svg", help="Draw the sweep, as SVG or PNG.")] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Give each step's time and roofline share.")] = False,
    top: Annotated[
        int, typer.Option("--top", metavar="N", min=0, help="How many of the slowest steps to list. 0 lists all.")
    ] = 15,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Profile, and write one call's timeline for Perfetto.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Time a model's call, with its inputs already on the device: at one size, over many, or step by step.

    To sweep, give an axis of --shape, or --sweep, a list such as 1/2/4, or a range such as 64..640 or 64..640+32.

    \b
    Examples:
      gpurt bench model.onnx --shape image=1x3x48x320 --precision fp16
      gpurt bench model.onnx --shape image=1/8x3x48x64..640 --plot sweep.svg
      gpurt bench model.onnx --shape image=1x3x48x320 --profile --trace trace.json
    """
    if not 0 <= seconds < math.inf:
        raise gpurt.Error(f"--seconds takes a finite time of 0 or more, but found {seconds}.")
    given, sweep = files.read_inputs(inputs), sweeps.Sweep(shapes, named_sizes)
    profile = profile or trace is not None
    if profile and sweep.is_wanted:
        raise gpurt.Error("--profile and --trace take one size, but a sweep was given. Choose one of its sizes.")
    if plot is not None and not sweep.is_wanted:
        raise gpurt.Error("--plot draws a sweep, but there is one size. Give a range, as in --shape x=1x3x48x64..640.")
    _check_destination("--plot", plot)
    _check_destination("--trace", trace)
    files.protect_inputs([plot, trace], source, [calibration], inputs)
    # They import the runtime, which neither --help nor the load time should pay for.
    from gpurt.tools.profiling import plot as plotting
    from gpurt.tools.profiling import report, roofline, timing
    from gpurt.tools.profiling.trace import write_trace

    if plot is not None:
        plotting.check_can_plot(plot)
    if profile:
        roofline.check_backend(backend)

    with working("Loading"):
        ranges = sweep.profile(source, given) if backend == "tensorrt" else None
        start = time.perf_counter()
        model = gpurt.load(
            source, device, precision, backend, ranges, keep_fp32=keep_fp32 or (), calibration=calibration
        )
        load_ms = (time.perf_counter() - start) * 1e3
    with working("Timing", spins=False) as announce:
        points, visits = sweep.points(model.inputs, given), []
        for number, point in enumerate(points, 1):
            announce(f"Timing size {number} of {len(points)}" if sweep.is_wanted else "Timing")
            try:
                with timing.resident(model, _arrays(model, given, point)) as work:
                    times = timing.measure(work, seconds / len(points))
                items = timing.count_items(model.inputs, model.outputs, point.shapes)
                visit = timing.Visit(point.sizes, point.shapes, times, items=items)
            except gpurt.Error as error:
                visit = timing.Visit(point.sizes, point.shapes, None, str(error))
            visits.append(visit)
        first = visits[0]
        if all(visit.timing is None for visit in visits):
            raise gpurt.Error("No size of the sweep ran. At the first: " * (len(visits) > 1) + first.refusal)
        if profile:
            announce("Profiling")
        steps = roofline.profile(model, _arrays(model, given, points[0]), seconds) if profile else None

    heading = f"{source} on {model.device} in {model.precision}" + f", with {backend}" * (backend != "native")
    setting = {"device": model.device, "precision": model.precision, "backend": backend, "load_ms": load_ms}
    if sweep.is_wanted:
        found = setting | {"sweep": [{"sizes": visit.sizes} | report.visit_as_json(visit) for visit in visits]}
        lines = [heading, f"load        {load_ms:10.3f} ms", "", *report.sweep_lines(visits)]
    else:
        assert first.timing is not None
        types = {spec.name: given[spec.name].dtype if spec.name in given else spec.dtype for spec in model.inputs}
        found = setting | report.visit_as_json(first)
        lines = [heading, *(f"{name}: {types[name]} {shape}" for name, shape in first.shapes.items())]
        lines += [f"load        {load_ms:10.3f} ms", *report.timing_lines(first.timing, first.items)]
        if steps is not None:
            found["profile"] = report.as_json(steps, first.timing.median)
            lines += ["", *report.lines(steps, first.timing.median, on_gpu=model.device != "cpu", top=top)]
    if as_json:  # Before any file, so that a failure to write one loses no figure.
        print(json.dumps(found))
    else:
        print_lines(lines)
    if plot is not None:
        plotting.write_plot(plot, heading, visits)
    if trace is not None and steps is not None:
        write_trace(trace, steps, source, model.device)


def _check_destination(option: str, path: Path | None) -> None:
    """Lets a mistyped path fail before the timing."""
    if path is not None and (os.path.isdir(path) or not os.path.isdir(path.parent)):
        raise gpurt.Error(f"{option} takes a file in a folder that exists, but found {path}. Choose another path.")


def _arrays(model: "gpurt.Model", given: Mapping[str, np.ndarray], point: sweeps.Point) -> dict[str, np.ndarray]:
    made_up = {name: shape for name, shape in point.shapes.items() if name not in given}
    return samples.complete(model.inputs, given, made_up)
