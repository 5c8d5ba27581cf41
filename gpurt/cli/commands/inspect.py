"""`gpurt inspect`."""

import dataclasses
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpurt.cli import options
from gpurt.cli.terminal import print_lines, working


def inspect(
    source: options.ModelSource,
    device: options.Device = "auto",
    precision: options.Precision = "fp32",
    backend: options.Backend = "native",
    shapes: options.Ranges = None,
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

    Nothing is compiled or run, so --device cuda needs no GPU.

    \b
    Examples:
      gpurt inspect model.onnx --device cuda --precision fp16 --html model.html
      gpurt inspect model.onnx --passes --dump-after fold_constants
    """
    profile = options.as_profile(shapes)
    # They import the runtime, which --help should not pay for.
    from gpurt.build.settings import choose_settings
    from gpurt.tools.inspection import layout, page, survey, text

    settings = choose_settings("cpu", precision, backend, profile, keep_fp32=keep_fp32 or (), calibration=calibration)
    if html is not None:
        layout.graphviz()  # So that a missing package is named before the wait.
    with working("Reading and planning"):
        found = survey.survey(source, device, settings, lists_passes=passes, dump_after=dump_after)
    if html is not None:
        with working("Laying out the graph"):
            page.write_page(found, html)
    if as_json:
        print(json.dumps(dataclasses.asdict(found), default=str))  # Element types go by name.
    else:
        print_lines([*text.summary(found), *(text.listing(found) if layers else ()), *text.passes(found)])
    if html is not None:
        print(f"Wrote {html}", file=sys.stderr)
