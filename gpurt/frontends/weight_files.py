"""Which other files a model's file needs."""

import os
from collections.abc import Collection
from pathlib import Path

from gpurt.frontends.formats import Format, identify, map_file
from gpurt.frontends.naming import match_name, parameter_names
from gpurt.frontends.onnx import external_locations
from gpurt.frontends.paddle import parse_program


def weight_files(path: Path, label: str, beside: Collection[str] | None = None) -> Collection[str]:
    """By their paths from its folder. `beside` names that folder's files, if they are not all on disk yet."""
    if identify(map_file(path), label) is Format.ONNX:
        return external_locations(path)
    present = os.listdir(path.parent) if beside is None else beside
    combined = [found for name in parameter_names(path) if (found := match_name(name, present))]
    return combined[:1] or parse_program(map_file(path), str(path)).parameters
