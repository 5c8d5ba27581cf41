"""`gpurt export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import gpurt
from gpurt.cli import files, options


class Format(StrEnum):
    ONNX = "onnx"
    PYTHON = "python"
    TENSORRT = "tensorrt"


def export(
    source: options.ModelSource,
    form: Annotated[Format, typer.Option("--format", help="An ONNX file, a Python package or TensorRT engines.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="PATH", help="The file or the folder to write.")],
    shapes: options.Ranges = None,
    precision: options.Precision = "fp32",
    calibration: options.Calibration = None,
    device: Annotated[
        str | None, typer.Option("--device", metavar="DEVICE", help="What a Python package runs on: cpu or cuda.")
    ] = None,
) -> None:
    """Write a model as standard ONNX or as a Python package, or build its TensorRT engines ahead of time.

    \b
    Examples:
      gpurt export paddle_model/ --format onnx --output model.onnx
      gpurt export model.onnx --format onnx --precision int8 --calibration table.json --output int8.onnx
    """
    profile = options.as_profile(shapes)
    files.protect_inputs([output, Path(f"{output}.data")], source, [calibration])
    # They import the runtime, which --help should not pay for.
    from gpurt.tools.export import export_engines, export_onnx, export_python

    if form is Format.PYTHON:
        if profile:
            raise gpurt.Error("--shape is for --format tensorrt. A Python package keeps sizes open, so leave it out.")
        name = export_python(source, output, "cpu" if device is None else device, precision, calibration)
        print(f"Wrote {output}. Install it with pip, then: import {name}")
        return
    if device is not None:
        raise gpurt.Error(f"--device is for --format python, not {form}. Leave it out.")
    if form is Format.TENSORRT:
        print(export_engines(source, output, precision, [profile] if profile else [], calibration))
        return
    if profile or precision not in ("fp32", "int8"):
        raise gpurt.Error(
            "--shape and --precision are for --format tensorrt. An ONNX file keeps the model as it is, or is int8."
        )
    export_onnx(source, output, precision, calibration)
    print(f"Wrote {output}")
