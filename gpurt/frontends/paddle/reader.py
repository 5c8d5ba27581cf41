"""Read a Paddle program and its parameters, from files or from memory."""

import os
from pathlib import Path

import onnx_ir as ir

from gpurt.errors import Error
from gpurt.frontends.formats import Format, identify, map_file
from gpurt.frontends.naming import listing, parameter_names
from gpurt.frontends.paddle.lower import lower, require_known_ops
from gpurt.frontends.paddle.parameters import Parameters, read_combined, read_separate
from gpurt.frontends.paddle.pir import read_pir
from gpurt.frontends.paddle.program import Program
from gpurt.frontends.paddle.program_desc import read_program_desc

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


def read_paddle(program: Source, parameters: Source | None = None) -> ir.Model:
    """Lower a Paddle model to ONNX. Each part is a path, or the bytes of that file.

    `parameters` may also be a folder with one file for each. Left out, they are looked for beside the program.
    """
    parsed = parse_program(*_content(program, "The program buffer"))
    require_known_ops(parsed)
    if parameters is None:
        weights = _read_beside(parsed, program)
    elif isinstance(parameters, str | os.PathLike) and os.path.isdir(parameters):
        weights = read_separate(parsed, Path(parameters))
    else:
        weights = read_combined(parsed, *_content(parameters, "The parameter buffer"))
    return lower(parsed, weights)


def separate_parameter_files(program: Path) -> list[str]:
    return parse_program(map_file(program), str(program)).parameters


def _content(source: Source, buffer_label: str) -> tuple[memoryview, str]:
    if isinstance(source, str | os.PathLike):
        return map_file(Path(source)), os.fspath(source)
    return memoryview(source).cast("B"), buffer_label


def parse_program(content: memoryview, label: str) -> Program:
    found = identify(content, label)
    if found is Format.ONNX:
        raise Error(f"{label}: expected a Paddle program, found an ONNX model. Pass its path alone.")
    program = read_pir(content, label) if found is Format.PIR else read_program_desc(content, label)
    if not program.outputs:
        raise Error(
            f"{label}: expected an inference program, found one with no outputs. "
            "Export it with paddle.jit.save or paddle.static.save_inference_model."
        )
    return program


def _read_beside(program: Program, source: Source) -> Parameters:
    if not program.parameters:
        return {}
    if not isinstance(source, str | os.PathLike):
        raise Error(f"{program.label}: expected {len(program.parameters)} parameters, found none. Pass them too.")
    path = Path(source)
    for name in parameter_names(path):
        if (file := path.parent / name).is_file():
            return read_combined(program, map_file(file), str(file))
    present = {entry.name for entry in path.parent.iterdir()}
    if present.intersection(program.parameters):
        return read_separate(program, path.parent)
    raise Error(
        f"{path}: expected its parameters beside it, in {' or '.join(parameter_names(path))} or in one file each; "
        f"found {listing(present)}. Copy them along with the program."
    )
