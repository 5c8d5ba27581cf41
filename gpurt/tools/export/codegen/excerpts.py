"""Copies definitions out of gpurt's installed source, with all that they refer to and nothing else."""

import ast
import importlib.util
import inspect
import symtable
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from gpurt.support.errors import Error

_FUTURE = "from __future__ import annotations"
# These are not worth copying for the sake of an annotation, which is never evaluated.
_HEAVY = ("onnx", "gpurt.graph")


@dataclass(frozen=True)
class _Import:
    module: str
    name: str | None
    alias: str


@dataclass(eq=False)
class _Statement:
    node: ast.stmt
    text: str


@dataclass
class _Module:
    summary: str = ""
    statements: list[_Statement] = field(default_factory=list)
    definitions: dict[str, list[_Statement]] = field(default_factory=dict)
    imports: dict[str, _Import] = field(default_factory=dict)
    effects: list[_Statement] = field(default_factory=list)  # They define no name, so any excerpt may depend on them.
    kept: set[_Statement | _Import] = field(default_factory=set)

    def read(self, source: str) -> None:
        tree, lines = ast.parse(source), source.splitlines()
        for node in tree.body[ast.get_docstring(tree) is not None :]:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self.imports |= {each.alias: each for each in _imports(node)}
                continue
            statement = _Statement(node, _text(node, lines))
            self.statements.append(statement)
            for name in (names := _defined(node)):
                self.definitions.setdefault(name, []).append(statement)
            if not names and "op" not in _globals_used(statement.text):
                self.effects.append(statement)


class Excerpts:
    """The copies keep their modules' names, below the exported package's.

    `replacements` gives other source for a name, as "module.name", or as "name" wherever it is imported.
    """

    def __init__(self, libraries: set[str], replacements: Mapping[str, str]) -> None:
        self._libraries, self._replacements = libraries | sys.stdlib_module_names, replacements
        self._modules: dict[str, _Module] = {}

    def take(self, module_name: str, name: str) -> None:
        module = self._module(module_name)
        for imported in module.imports.values():
            if imported.alias.partition(".")[0] != name or imported in module.kept:  # `import a.b` defines `a`.
                continue
            module.kept.add(imported)
            self._require_portable(imported.module, module_name)
            if _is_ours(imported.module) and imported.name and not _as_module(imported):
                self.take(imported.module, imported.name)
        for statement in module.definitions.get(name, ()):
            self._keep(module_name, statement)

    def decorated_with(self, module_name: str, text: str) -> str | None:
        """The name of the function that has a decorator with this string among its arguments."""
        for statement in self._module(module_name).statements:
            if isinstance(function := statement.node, ast.FunctionDef):
                nodes = (node for decorator in function.decorator_list for node in ast.walk(decorator))
                if any(isinstance(node, ast.Constant) and node.value == text for node in nodes):
                    return function.name
        return None

    def files(self) -> dict[str, str]:
        """Source by path within the package."""
        files: dict[str, str] = {}
        for name, module in self._modules.items():
            parts = exported_name(name).split(".")
            for depth in range(1, len(parts)):
                files.setdefault("/".join([*parts[:depth], "__init__.py"]), "")
            if hasattr(sys.modules[name], "__path__"):
                parts.append("__init__")
            imports = [each for each in module.imports.values() if each in module.kept]
            header = "\n".join([_FUTURE, "", *(_import_line(each, len(parts)) for each in imports)])
            body = [each.text for each in module.statements if each in module.kept]
            files["/".join(parts) + ".py"] = "\n\n\n".join([module.summary + header.rstrip(), *body]) + "\n"
        return files

    def _module(self, name: str) -> _Module:
        if name not in self._modules:
            loaded = importlib.import_module(name)
            try:
                source = inspect.getsource(loaded)
            except OSError as error:
                raise Error(f"Export copies the source of {name}, which is missing. Install gpurt again.") from error
            module = self._modules[name] = _Module(f'"""{loaded.__doc__}"""\n\n' if loaded.__doc__ else "")
            module.read(source)
            for key, text in self._replacements.items():
                owner, _, replaced = key.rpartition(".")
                is_imported = owner in ("", name) and replaced in module.imports
                if is_imported or (owner == name and replaced in module.definitions):
                    module.imports.pop(replaced, None)
                    module.definitions.pop(replaced, None)
                    module.read(text)
            for statement in module.effects:
                self._keep(name, statement)
        return self._modules[name]

    def _keep(self, module_name: str, statement: _Statement) -> None:
        module = self._modules[module_name]
        if statement in module.kept:
            return
        module.kept.add(statement)
        nodes = list(ast.walk(statement.node))
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for each in _imports(node):
                    self._require_portable(each.module, module_name, may_be_ours=False)
        used = _globals_used(statement.text)
        for name in _annotation_names(nodes):
            imported = module.imports.get(name)
            if imported is None or not imported.module.startswith(_HEAVY):
                used.add(name)
        for name in sorted(used):
            self.take(module_name, name)
            if name in module.imports and (other := _as_module(module.imports[name])):
                self._take_attributes(other, name, nodes)

    def _take_attributes(self, module_name: str, alias: str, nodes: list[ast.AST]) -> None:
        """All of the module, unless every use of it names one of its definitions."""
        module = self._module(module_name)
        uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == alias]
        names = [node.attr for node in nodes if isinstance(node, ast.Attribute) and node.value in uses]
        is_plain = len(names) == len(uses) and all(name in module.definitions | module.imports for name in names)
        for name in names if is_plain else list(module.definitions):
            self.take(module_name, name)

    def _require_portable(self, imported: str, user: str, *, may_be_ours: bool = True) -> None:
        if imported.partition(".")[0] not in self._libraries and not (may_be_ours and _is_ours(imported)):
            raise Error(
                f"The model needs code in {user} that imports {imported}, which an exported package does not have. "
                "Run it with gpurt, or export it with --format onnx."
            )


def exported_name(module: str) -> str:
    return module.removeprefix("gpurt.").removeprefix("tools.export.codegen.")


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "gpurt"


def _as_module(imported: _Import) -> str | None:
    """The full name, if what is imported is one of gpurt's modules."""
    if not _is_ours(imported.module) or imported.name is None:
        return None
    name = f"{imported.module}.{imported.name}"
    is_package = hasattr(importlib.import_module(imported.module), "__path__")
    return name if is_package and importlib.util.find_spec(name) else None


def _imports(node: ast.Import | ast.ImportFrom) -> Iterator[_Import]:
    for each in node.names:
        if isinstance(node, ast.ImportFrom):
            yield _Import(node.module or "", each.name, each.asname or each.name)
        else:
            yield _Import(each.name, None, each.asname or each.name)


def _import_line(imported: _Import, depth: int) -> str:
    module = "." * depth + exported_name(imported.module) if _is_ours(imported.module) else imported.module
    line = f"from {module} import {imported.name}" if imported.name else f"import {module}"
    return line if imported.alias == (imported.name or module) else f"{line} as {imported.alias}"


def _defined(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = (each for target in targets for each in ast.walk(target) if isinstance(each, ast.Name))
        return [each.id for each in names if isinstance(each.ctx, ast.Store)]
    return []


def _text(node: ast.stmt, lines: list[str]) -> str:
    """With the comments above it, and without `@op`, as an exported package calls the function by name."""
    decorators = getattr(node, "decorator_list", [])
    start = min(each.lineno for each in (node, *decorators)) - 1
    while start and lines[start - 1].startswith("#"):
        start -= 1
    registering = [each for each in decorators if ast.unparse(each).startswith("op(")]
    dropped = {index for each in registering for index in range(each.lineno - 1, each.end_lineno)}
    return "\n".join(lines[index] for index in range(start, node.end_lineno or 0) if index not in dropped)


def _globals_used(text: str) -> set[str]:
    """Python's own scope analysis, so that a local variable does not bring along an op of the same name."""
    used: set[str] = set()
    tables = [symtable.symtable(f"{_FUTURE}\n{text}", "excerpt", "exec")]
    while tables:
        table = tables.pop()
        used.update(each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced())
        tables += [child for child in table.get_children() if child.get_name() != "__annotate__"]
    return used


def _annotation_names(nodes: list[ast.AST]) -> set[str]:
    annotations = (getattr(node, key, None) for node in nodes for key in ("annotation", "returns"))
    return {node.id for each in annotations if each for node in ast.walk(each) if isinstance(node, ast.Name)}
