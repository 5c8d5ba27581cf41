"""`gpurt compare`."""

import json
import math
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import gpurt
from gpurt.cli import files, options, samples
from gpurt.cli.terminal import print_lines, working

OUTPUTS_DIFFER = 3


def compare(
    source: options.ModelSource,
    inputs: options.InputFiles = None,
    shapes: options.Shapes = None,
    device: options.Device = "auto",
    precision: options.Precision = "fp32",
    backend: options.Backend = "native",
    calibration: options.Calibration = None,
    keep_fp32: options.KeepFp32 = None,
    reference_device: Annotated[str, typer.Option(metavar="DEVICE", help="The device to compare with.")] = "cpu",
    reference_precision: Annotated[str, typer.Option(metavar="PRECISION", help="Its precision.")] = "fp32",
    reference_backend: Annotated[str, typer.Option(metavar="BACKEND", help="Its backend.")] = "native",
    tolerance: Annotated[
        float | None, typer.Option(metavar="ERROR", help="The relative error allowed. By default, the precision's.")
    ] = None,
    search: Annotated[bool, typer.Option(help="Look for layers to keep in float32.")] = True,
    layers: Annotated[bool, typer.Option("--layers", help="List every layer's error.")] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Save the layers to keep in float32, for --keep-fp32.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Run a model in two ways, name the first layer that goes wrong, and find the layers to keep in float32.

    On a CPU, fp16 and bf16 are simulated. It exits with 3 if the outputs differ.

    \b
    Examples:
      gpurt compare model.onnx --input image=image.npy --precision fp16
      gpurt compare model.onnx --shape image=1x3x64x64 --reference-backend onnxruntime
    """
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise gpurt.Error(f"--tolerance takes a finite number of 0 or more, such as 0.01, but found {tolerance}.")
    given, sizes = files.read_inputs(inputs), samples.parse_shapes(shapes)
    files.protect_inputs([save], source, [calibration], inputs)
    # They import the runtime, which --help should not pay for.
    from gpurt.build.comparison import proof, verdict
    from gpurt.build.comparison.sides import Side
    from gpurt.build.settings import as_calibration, choose_settings
    from gpurt.frontends import read_model
    from gpurt.tools import comparison_report as report

    arrays = samples.complete(samples.inputs_of(source), given, sizes)
    table = as_calibration(calibration, "int8" if reference_precision == "int8" else precision)

    def side(device: str, precision: str, backend: str, **others: Any) -> Side:
        profile = samples.profile_for(arrays) if backend == "tensorrt" else None
        ranges = table if precision == "int8" else None
        return Side(
            partial(read_model, source),
            choose_settings(device, precision, backend, profile, calibration=ranges, **others),
        )

    subject = side(device, precision, backend, keep_fp32=keep_fp32 or ())
    reference = side(reference_device, reference_precision, reference_backend, fuses=False)
    for each in (subject, reference):
        if each.precision != each.settings.precision:
            raise gpurt.Error(f"{each.settings.precision} was asked for, but it would run as {each}. Choose another.")
    with working("Comparing") as announce:
        found = verdict.compare(subject, reference, [arrays], tolerance, searches=search, announce=announce)
    if as_json:
        print(json.dumps(report.as_json(subject, reference, found)))
    else:
        print_lines(report.lines(subject, reference, found, all_layers=layers, searched=search))
    if save is not None:
        proof.choice_from(found, subject, 1).save(save)
    raise typer.Exit(0 if found.agrees else OUTPUTS_DIFFER)
