"""`gpurt export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import gpurt
from gpurt.cli import options

_FORM = "NAME=MIN:OPT:MAX"


class Format(StrEnum):
    ONNX = "onnx"
    TENSORRT = "tensorrt"


def export(
    source: options.ModelSource,
    form: Annotated[Format, typer.Option("--format", help="A standard ONNX file, or a folder of TensorRT engines.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="PATH", help="The file or the folder to write.")],
    shapes: Annotated[
        list[str] | None,
        typer.Option("--shape", metavar=_FORM, help="An input's range, such as x=1x8:1x64:4x512. Repeat for each."),
    ] = None,
    precision: options.Precision = "fp32",
) -> None:
    """Write a model as standard ONNX, or build its TensorRT engines ahead of time."""
    profile = {name: _profile(name, text) for name, text in options.assignments("--shape", _FORM, shapes).items()}
    from gpurt.export import export_engines, export_onnx  # They import the runtime, which --help should not pay for.

    if form is Format.TENSORRT:
        print(export_engines(source, output, precision, [profile] if profile else []))
        return
    if profile or precision != "fp32":
        raise gpurt.Error("--shape and --precision are for --format tensorrt. An ONNX file keeps the model as it is.")
    export_onnx(source, output)
    print(f"Wrote {output}")


def _profile(name: str, text: str) -> gpurt.Profile:
    try:
        low, usual, high = ([int(size) for size in shape.split("x")] for shape in text.split(":"))
        return gpurt.Profile(low, usual, high)
    except ValueError:
        raise gpurt.Error(
            f"--shape takes {_FORM}, such as x=1x8:1x64:4x512, but found {text!r} for {name!r}."
        ) from None
    except gpurt.Error as error:
        raise gpurt.Error(f"--shape for {name!r}: {error}") from None
