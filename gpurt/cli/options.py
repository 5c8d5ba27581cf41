"""The arguments that subcommands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from gpurt.support.errors import Error
from gpurt.support.specs import Profile

_RANGE = "NAME=MIN:OPT:MAX"

ModelSource = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="An ONNX or Paddle file, its folder or prefix, or hf://owner/name[/file]."),
]
Device = Annotated[str, typer.Option("--device", metavar="DEVICE", help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[
    str, typer.Option("--precision", metavar="PRECISION", help="What a GPU computes in, such as fp32, fp16 or int8.")
]
Calibration = Annotated[
    Path | None,
    typer.Option("--calibration", metavar="TABLE.json", help="What `gpurt calibrate` wrote, for --precision int8."),
]
Backend = Annotated[str, typer.Option("--backend", metavar="BACKEND", help="native, tensorrt or onnxruntime.")]
KeepFp32 = Annotated[
    list[str] | None,
    typer.Option(
        "--keep-fp32", metavar="LAYER", help="A layer that stays in float32. Repeat for each. Or a saved FILE.json."
    ),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="NAME=1x3x224x224", help="The size of a made-up input. Repeat for each."),
]
Ranges = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar=_RANGE, help="An input's range, such as x=1x8:1x64:4x512. Repeat for each."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
InputFiles = Annotated[
    list[str] | None,
    typer.Option("--input", "-i", metavar="NAME=FILE.npy", help="An input, saved by numpy.save. Repeat for each."),
]


def assignments(option: str, form: str, arguments: Sequence[str] | None) -> dict[str, str]:
    """The values of a repeated NAME=VALUE option, by name."""
    found: dict[str, str] = {}
    for argument in arguments or ():
        name, _, value = argument.partition("=")
        if not name or not value:
            raise Error(f"{option} takes {form}, but found {argument!r}. Put the input's name and = before the value.")
        if name in found:
            raise Error(f"{option} names {name!r} twice. Give each input once.")
        found[name] = value
    return found


def as_profile(ranges: Sequence[str] | None) -> dict[str, Profile]:
    return {name: _profile(name, text) for name, text in assignments("--shape", _RANGE, ranges).items()}


def _profile(name: str, text: str) -> Profile:
    try:
        low, usual, high = ([int(size) for size in shape.split("x")] for shape in text.split(":"))
        return Profile(low, usual, high)
    except ValueError:
        raise Error(f"--shape takes {_RANGE}, such as x=1x8:1x64:4x512, but found {text!r} for {name!r}.") from None
    except Error as error:
        raise Error(f"--shape for {name!r}: {error}") from None
