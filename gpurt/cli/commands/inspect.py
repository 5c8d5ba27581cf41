"""`gpurt inspect`."""

import dataclasses
import json
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from gpurt.cli import files, options, samples
from gpurt.cli.terminal import print_lines, working
from gpurt.support.errors import Error
from gpurt.support.specs import Profile, Spec


def inspect(
    source: options.ModelSource,
    device: options.Device = "auto",
    precision: options.Precision = "fp32",
    backend: options.Backend = "native",
    target: Annotated[
        str | None, typer.Option("--target", metavar="sm_90", help="List each launch, as planned for this kind of GPU.")
    ] = None,
    shapes: Annotated[
        list[str] | None,
        typer.Option(
            "--shape", metavar="NAME=1x3x224x224", help="An input's size, or its range MIN:OPT:MAX. Repeat for each."
        ),
    ] = None,
    calibration: options.Calibration = None,
    keep_fp32: options.KeepFp32 = None,
    layers: Annotated[bool, typer.Option("--layers", help="List every layer too.")] = False,
    passes: Annotated[
        bool, typer.Option("--passes", help="List each pass, with its time and what it changed.")
    ] = False,
    dump_after: Annotated[
        str | None, typer.Option("--dump-after", metavar="PASS", help="Print the graph as it is after this pass.")
    ] = None,
    html: Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Draw the graph in one page.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show a model's inputs, outputs, ops and weights, and what would run each op.

    Nothing is run, so neither --device cuda nor --target needs a GPU.

    \b
    Examples:
      gpurt inspect model.onnx --device cuda --precision fp16 --html model.html
      gpurt inspect model.onnx --target sm_90 --precision fp16 --shape x=6x3x48x320
      gpurt inspect model.onnx --passes --dump-after fold_constants
    """
    profile = options.as_profile([each for each in shapes or () if _is_range(each)])
    for name, shape in samples.parse_shapes([each for each in shapes or () if not _is_range(each)]).items():
        if name in profile:
            raise Error(f"--shape names {name!r} twice. Give each input once.")
        profile[name] = Profile(shape, shape, shape)
    if target is not None and (device not in ("auto", "cuda") or backend != "native"):
        raise Error("--target lists gpurt's own kernels on a described GPU. Leave out --device and --backend.")
    files.protect_inputs([html], source, [calibration])
    # They import the runtime, which --help should not pay for.
    from gpurt.build.architectures import find_architecture
    from gpurt.build.settings import choose_settings
    from gpurt.tools.inspection import layout, page, survey, text

    settings = choose_settings("cpu", precision, backend, profile, keep_fp32=keep_fp32 or (), calibration=calibration)
    call = None if target is None else survey.Call(find_architecture(target), partial(_call_shapes, profile))
    if html is not None:
        layout.graphviz()  # So that a missing package is named before the wait.
    with working("Reading and planning" if call is None else "Planning and compiling"):
        found = survey.survey(source, call or device, settings, lists_passes=passes, dump_after=dump_after)
    if html is not None:
        with working("Laying out the graph"):
            page.write_page(found, html)
    if as_json:
        print(json.dumps(dataclasses.asdict(found), default=str))  # Element types go by name.
    else:
        listing = text.listing(found) if layers else ()
        print_lines([*text.summary(found), *listing, *text.passes(found), *text.launches(found)])
    if html is not None:
        print(f"Wrote {html}", file=sys.stderr)


def _is_range(argument: str) -> bool:
    return ":" in argument.partition("=")[2]


def _call_shapes(profile: Mapping[str, Profile], inputs: Sequence[Spec]) -> dict[str, samples.Shape]:
    given = {name: tuple(each.opt) for name, each in profile.items()}
    return samples.all_shapes(inputs, {}, given, {}, need=samples.FOR_LAUNCHES)
