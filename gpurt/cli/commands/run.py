"""`gpurt run`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import gpurt
from gpurt.cli import files, options, samples
from gpurt.cli.terminal import print_lines


def run(
    source: options.ModelSource,
    inputs: options.InputFiles = None,
    shapes: options.Shapes = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="OUT.npz", help="Where to save the outputs, by name.")
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = "fp32",
    calibration: options.Calibration = None,
    backend: options.Backend = "native",
    keep_fp32: options.KeepFp32 = None,
    as_json: options.Json = False,
) -> None:
    """Run a model once, list its outputs and save them.

    \b
    Examples:
      gpurt run model.onnx --input image=image.npy --output out.npz
      gpurt run model.onnx --input image=image.npy --precision int8 --calibration table.json
    """
    arrays, sizes = files.read_inputs(inputs), samples.parse_shapes(shapes)
    if output is not None:
        files.check_destination(output)
        files.protect_inputs([output], source, [calibration], inputs)
    if sizes:
        arrays = samples.complete(samples.inputs_of(source), arrays, sizes)
    profile = samples.profile_for(arrays) if backend == "tensorrt" else None
    model = gpurt.load(source, device, precision, backend, profile, calibration=calibration, keep_fp32=keep_fp32 or ())
    results = model.run(arrays)
    if output is not None:
        files.write_outputs(output, results)
    found = {
        name: {"dtype": str(value.dtype), "shape": value.shape} if hasattr(value, "shape") else None
        for name, value in results.items()
    }
    if as_json:
        print(json.dumps({"device": model.device, "precision": model.precision, "outputs": found}))
    else:
        print_lines(
            f"{name}: {each['dtype']} {each['shape']}" if each else f"{name}: {type(results[name]).__name__}"
            for name, each in found.items()
        )
