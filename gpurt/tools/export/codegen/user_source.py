"""Reads a user's function: its definition, and the values from outside that it uses."""

import ast
import dis
import linecache
import os
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

# Through these a function reaches what its source does not show.
_OPAQUE_NAMES = {"__file__", "__import__", "eval", "exec", "globals", "import_module", "importlib"}


class UnportableError(Exception):
    """Its text is the cause, then the remedy."""


def definition_of(function: FunctionType) -> ast.FunctionDef:
    """Without what Python evaluates outside the body: decorators, annotations and defaults."""
    code, name = function.__code__, function.__code__.co_name
    if name == "<lambda>":
        raise UnportableError("it is or uses a lambda, which has no source of its own. Write that with def")
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if os.path.isfile(code.co_filename) and not _compiles_to(source, code):
        raise UnportableError(f"{code.co_filename} has changed since {name} was loaded. Export from a new process")
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef) and next(iter(node.decorator_list), node).lineno == code.co_firstlineno:
            node.decorator_list, node.returns, node.args.defaults = [], None, []
            node.args.kw_defaults = [None] * len(node.args.kwonlyargs)
            for parameter in ast.walk(node.args):
                if isinstance(parameter, ast.arg):
                    parameter.annotation = None
            return node
    raise UnportableError(f"Python has no source for {name}. Define it in a .py file")


def outer_values(function: FunctionType) -> dict[str, Any]:
    """The globals and the closure's variables that it reads, by name."""
    code, names = function.__code__, set()
    for instruction in (each for inner in _nested(code) for each in dis.get_instructions(inner)):
        action, name = instruction.opname, instruction.argval
        if action == "STORE_GLOBAL" or (action == "STORE_DEREF" and name in code.co_freevars):
            raise UnportableError(f"{code.co_name} assigns to {name}, outside itself. Make that a constant")
        if action in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.add(name)
    if opaque := names & _OPAQUE_NAMES:
        raise UnportableError(f"{code.co_name} uses {min(opaque)}, which hides what it needs. Use plain constants")
    values = {name: function.__globals__[name] for name in sorted(names & function.__globals__.keys())}
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    return values | {name: cell.cell_contents for name, cell in cells if cell != CellType()}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _compiles_to(source: str, code: CodeType) -> bool:
    try:
        return code in _nested(compile(source, code.co_filename, "exec", dont_inherit=True))
    except SyntaxError:
        return False
