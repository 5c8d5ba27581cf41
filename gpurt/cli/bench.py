"""`gpurt bench`."""

import dataclasses
import json
import math
import time
from typing import Annotated

import typer

import gpurt
from gpurt.cli import files, options, samples


def bench(
    source: options.ModelSource,
    inputs: options.InputFiles = None,
    shapes: Annotated[
        list[str] | None,
        typer.Option("--shape", metavar="NAME=1x3x224x224", help="The size of a made-up input. Repeat for each."),
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = "fp32",
    seconds: Annotated[float, typer.Option("--seconds", metavar="SECONDS", help="About how long to time for.")] = 2.0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Time a model's call, with its inputs already on the device."""
    if not 0 <= seconds < math.inf:
        raise gpurt.Error(f"--seconds takes a finite time of 0 or more, but found {seconds}.")
    given, sizes = files.read_inputs(inputs), samples.parse_shapes(shapes)
    from gpurt import timing  # It imports the runtime, which neither --help nor the load time should pay for.

    start = time.perf_counter()
    model = gpurt.load(source, device=device, precision=precision)
    load_ms = (time.perf_counter() - start) * 1e3
    arrays = samples.complete(model.inputs, given, sizes)
    with timing.resident(model, arrays) as work:
        result = timing.measure(work, seconds)

    times = {"load": load_ms, **dataclasses.asdict(result)}
    rounds = times.pop("rounds")
    if as_json:
        described = {name: array.shape for name, array in arrays.items()}
        setting = {"device": model.device, "precision": model.precision, "inputs": described, "rounds": rounds}
        print(json.dumps(setting | {f"{key}_ms": value for key, value in times.items()}))
        return
    print(f"{source} on {model.device} in {model.precision}")
    for name, array in arrays.items():
        print(f"{name}: {array.dtype} {array.shape}")
    print(f"load        {load_ms:10.3f} ms")
    print(f"first call  {result.first:10.3f} ms")
    print(f"median      {result.median:10.3f} ms  over {rounds} calls")
    print(f"fastest     {result.fastest:10.3f} ms")
    print(f"90% within  {result.percentile_90:10.3f} ms")
