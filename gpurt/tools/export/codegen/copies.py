"""Copies gpurt's portable modules, whole. They import each other relatively, so they work under any package's name."""

import ast
import importlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpurt.support.errors import Error


def copies_of(modules: Iterable[str]) -> dict[str, bytes]:
    """The files of these modules and of all that they import, by their paths within gpurt."""
    files: dict[str, bytes] = {}
    pending = list(modules)
    while pending:
        module = pending.pop()
        path = Path(*module.split(".")[1:]).with_suffix(".py")
        if path.as_posix() not in files:
            source = files[path.as_posix()] = _source(module)
            pending += _relative_imports(source, module.rpartition(".")[0])
            # gpurt's own `__init__.py` would import the whole of its folder.
            files |= {(folder / "__init__.py").as_posix(): b"" for folder in path.parents[:-1]}
    return files


def _source(module: str) -> bytes:
    try:
        return Path(importlib.import_module(module).__file__ or "").with_suffix(".py").read_bytes()
    except OSError as error:
        raise Error(f"Export copies the source of {module}, which is missing. Install gpurt again.") from error


def _relative_imports(source: bytes, package: str) -> Iterator[str]:
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.ImportFrom) and statement.level:
            origin = importlib.import_module("." * statement.level + (statement.module or ""), package)
            if hasattr(origin, "__path__"):
                yield from (f"{origin.__name__}.{each.name}" for each in statement.names)
            else:
                yield origin.__name__
