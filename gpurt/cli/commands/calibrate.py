"""`gpurt calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

import gpurt
from gpurt.cli import files, options
from gpurt.support.calibration_table import DEFAULT_METHOD, DEFAULT_PERCENTILE


def calibrate(
    source: options.ModelSource,
    samples: Annotated[
        list[Path],
        typer.Argument(
            metavar="SAMPLE...",
            help="One call's inputs each: an .npy file of the only one, or an .npz file by name. Or a folder of those.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="TABLE.json", help="Where to save the table.")],
    method: Annotated[
        str, typer.Option("--method", metavar="METHOD", help="minmax, percentile or entropy.")
    ] = DEFAULT_METHOD,
    percentile: Annotated[
        float, typer.Option("--percentile", metavar="PERCENT", help="The share of values that `percentile` keeps.")
    ] = DEFAULT_PERCENTILE,
) -> None:
    """Find the ranges that --precision int8 needs, from sample inputs.

    \b
    Example:
      gpurt calibrate model.onnx samples/ --output table.json
      gpurt run model.onnx --precision int8 --calibration table.json --input image=image.npy
    """
    files.check_destination(output)
    given = files.SampleFiles(samples)
    files.protect_inputs([output], source, given.files)
    table = gpurt.calibrate(source, given, method, percentile=percentile)
    table.save(output)
    print(f"Wrote {output}: {len(table.ranges)} layers, from {table.samples} samples, by {table.method}")
