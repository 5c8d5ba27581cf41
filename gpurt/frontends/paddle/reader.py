"""Read a Paddle program and its parameters, from files or from memory."""

import os
from pathlib import Path

import onnx_ir as ir

from gpurt.frontends.formats import Format, detect, identify, is_parameters, map_file
from gpurt.frontends.naming import listing, match_name, parameter_names
from gpurt.frontends.paddle.formats.parameters import Parameters, read_combined, read_separate
from gpurt.frontends.paddle.formats.pir import read_pir
from gpurt.frontends.paddle.formats.program import Program
from gpurt.frontends.paddle.formats.program_desc import read_program_desc
from gpurt.frontends.paddle.lowering.lower import lower, require_known_ops
from gpurt.graph import limits
from gpurt.graph.collector import no_full_collections
from gpurt.graph.faults import reading
from gpurt.support.errors import Error

Source = str | os.PathLike[str] | bytes | bytearray | memoryview


@no_full_collections()
def read_paddle(program: Source, parameters: Source | None = None) -> ir.Model:
    """Lower a Paddle model to ONNX. Each part is a path, or the bytes of that file.

    `parameters` may also be a folder with one file for each. Left out, they are looked for beside the program.
    """
    with reading(program if isinstance(program, str | os.PathLike) else "the program buffer"):
        parsed = parse_program(*_content(program, "The program buffer"))
        require_known_ops(parsed)
        if parameters is None:
            weights = _read_beside(parsed, program)
        elif isinstance(parameters, str | os.PathLike) and os.path.isdir(parameters):
            weights = read_separate(parsed, Path(parameters))
        else:
            weights = read_combined(parsed, *_content(parameters, "The parameter buffer"))
        return lower(parsed, weights)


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
    if "" in program.parameters:
        raise Error(f"{label}: expected a name for each parameter, found one without. Export the model again.")
    for name, variable in program.variables.items():
        limits.require_at_most(limits.MOST_RANK, len(variable.shape or ()), "axes", f"{label}: variable {name!r}")
    return program


def _read_beside(program: Program, source: Source) -> Parameters:
    if not program.parameters:
        return {}
    if not isinstance(source, str | os.PathLike):
        raise Error(f"{program.label}: expected {len(program.parameters)} parameters, found none. Pass them too.")
    path = Path(source)
    for name in parameter_names(path):
        if (file := any_case(path.parent / name)).is_file():
            return read_combined(program, map_file(file), str(file))
    present = {entry.name for entry in path.parent.iterdir()}
    if present.intersection(program.parameters):
        return read_separate(program, path.parent, path)
    if (renamed := _only_parameters(path)) is not None:
        return read_combined(program, map_file(renamed), str(renamed))
    raise Error(
        f"{path}: expected its parameters beside it, in {' or '.join(parameter_names(path))} or in one file each; "
        f"found {listing(present)}. Copy them along with the program."
    )


def any_case(file: Path) -> Path:
    """The file, or failing that one whose name differs only in letter case."""
    return file if file.exists() else file.with_name(match_name(file.name, os.listdir(file.parent)) or file.name)


def _only_parameters(program: Path) -> Path | None:
    """Where a folder holds one program and one file of parameters, they belong together whatever their names."""
    others = [
        file for file in program.parent.iterdir() if file != program and file.is_file() and os.access(file, os.R_OK)
    ]
    found = [file for file in others if is_parameters(map_file(file))]
    has_rival = any(detect(map_file(file)) in (Format.PIR, Format.PROGRAM_DESC) for file in others)
    return found[0] if len(found) == 1 and not has_rival else None
