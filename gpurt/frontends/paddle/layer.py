"""Read what `paddle.jit.save` wrote: a program for each function, their parameters, and saved properties."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from gpurt.frontends.formats import detect, map_file, reject_foreign
from gpurt.frontends.imported import Imported
from gpurt.frontends.naming import listing, suffix_of
from gpurt.frontends.paddle.formats.messages import Properties
from gpurt.frontends.paddle.formats.parameters import Parameters, read_combined
from gpurt.frontends.paddle.formats.program import Program
from gpurt.frontends.paddle.lowering.lower import lower, require_known_ops
from gpurt.frontends.paddle.reader import any_case, parse_program
from gpurt.graph.faults import reading
from gpurt.graph.shapes.declared import DeclaredSizes
from gpurt.support.errors import Error

_PROPERTY_FIELDS = {1: "float", 2: "int", 3: "string", 6: "floats", 7: "ints", 8: "strings"}


@dataclass(frozen=True)
class SavedLayer:
    functions: dict[str, Imported]
    properties: dict[str, Any]


def read_layer(prefix: str | os.PathLike[str]) -> SavedLayer:
    """`forward` is PREFIX.json or PREFIX.pdmodel, and a function `infer` is PREFIX.infer.json, and so on."""
    if not isinstance(prefix, str | os.PathLike):
        raise Error(f"Expected a saved layer's prefix, found {type(prefix).__name__}. Pass the path given to jit.save.")
    with reading(prefix):
        return _read(Path(os.path.expanduser(prefix)))


def _read(path: Path) -> SavedLayer:
    try:
        beside = sorted(path.parent.iterdir())
    except OSError as error:
        raise Error(f"Cannot read {path.parent}: {error.strerror}. Check the path.") from error
    files = [file for file in beside if file.name.startswith(f"{path.name}.") and file.is_file()]
    sources: dict[str, Path] = {}
    for file in files:
        if suffix_of(file) == ".pdmodel" or (suffix_of(file) == ".json" and detect(map_file(file))):
            # Paddle 2 adds each function's name to the one before, as in layer.infer.other.pdmodel.
            sources.setdefault(file.stem.removeprefix(path.name).rpartition(".")[2] or "forward", file)
    if not sources:
        for file in filter(Path.is_file, (path, *files)):
            reject_foreign(map_file(file), str(file), "a saved layer")
        raise Error(
            f"{path}: expected {path.name}.json or {path.name}.pdmodel, found {listing(file.name for file in beside)}. "
            "Pass the path that was given to paddle.jit.save, with no suffix."
        )
    programs = {name: parse_program(map_file(file), str(file)) for name, file in sources.items()}
    shared: Parameters = {}
    functions = {}
    for name, program in programs.items():
        require_known_ops(program)
        weights = _parameters(program, any_case(sources[name].with_suffix(".pdiparams")), list(programs.values()))
        for key, array in weights.items():
            first = shared.setdefault(key, array)
            weights[key] = first if first.dtype == array.dtype and np.array_equal(first, array) else array
        functions[name] = Imported(lower(program, weights), DeclaredSizes.ADVICE)
    properties = {
        key: value for file in files if suffix_of(file) == ".meta" for key, value in _properties(file).items()
    }
    return SavedLayer(functions, properties)


def _parameters(program: Program, file: Path, programs: list[Program]) -> Parameters:
    if not program.parameters:
        return {}
    try:
        return read_combined(program, map_file(file), str(file))
    except Error as own_error:
        # With combine_params, one function's file holds the parameters of them all.
        variables = {name: each.variables[name] for each in programs for name in each.parameters}
        union = replace(program, parameters=sorted(variables), variables=variables)
        others = [any_case(Path(each.label).with_suffix(".pdiparams")) for each in programs]
        for candidate in [file] if file.exists() else others:
            try:
                weights = read_combined(union, map_file(candidate), str(candidate))
            except Error:
                continue
            return {name: weights[name] for name in program.parameters}
        raise own_error


def _properties(file: Path) -> dict[str, Any]:
    try:
        saved = Properties.FromString(bytes(map_file(file)))
        values = [_decoded(getattr(entry, _PROPERTY_FIELDS[entry.type])) for entry in saved.entries]
        # Names are saved as Class.property.
        return {entry.name.rpartition(".")[2]: value for entry, value in zip(saved.entries, values, strict=True)}
    except (DecodeError, KeyError, TypeError, UnicodeDecodeError) as error:
        raise Error(
            f"{file}: expected properties of numbers and text, found other data. Save the layer again."
        ) from error


def _decoded(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    return value if isinstance(value, int | float) else list(map(_decoded, value))
