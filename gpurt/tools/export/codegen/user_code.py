"""Writes users' functions, with all that they use, as statements that make them again in a package."""

import ast
import functools
import importlib.metadata
import sys
from itertools import accumulate, product
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from gpurt.build import custom_ops
from gpurt.compiled import Compiled
from gpurt.tools.export.codegen.literals import literal, tuple_of
from gpurt.tools.export.codegen.user_source import UnportableError, definition_of, outer_values
from gpurt.tools.export.codegen.weights import Weights


class UserCode:
    """`statements` give each of `definitions` globals of its own: the values that it used where it was written."""

    def __init__(self, weights: Weights) -> None:
        self.definitions: list[str] = []
        self.statements: list[str] = []
        self.requirements: set[str] = set()
        self._weights = weights
        self._variables: dict[int, tuple[str, Any]] = {}  # By identity, which a value keeps only while it is held.
        self._unfinished: list[tuple[FunctionType, ast.FunctionDef]] = []
        self._ops = [each.function for each in custom_ops.definitions().values()]

    def add(self, function: Any) -> str:
        """Gives the variable that holds it. Functions are made before their globals, so they may call each other."""
        variable = self._expression(function, "its function")
        while self._unfinished:
            self._finish(*self._unfinished.pop())
        return variable

    def _expression(self, value: Any, name: str) -> str:
        """`name` is what the user's code calls the value. What two functions share, they share in the package."""
        if value is None or type(value) in (bool, int, float, str, bytes):
            return literal(value)
        if id(value) not in self._variables:
            text, variable = self._build(value, name), f"v{len(self._variables)}"
            self._variables[id(value)] = variable, value
            self.statements.append(f"{variable} = {text}")
        return self._variables[id(value)][0]

    def _build(self, value: Any, name: str) -> str:
        inner, kind = functools.partial(self._expression, name=name), type(value)
        if kind in (tuple, list, set, frozenset):
            return f"{kind.__name__}({tuple_of(map(inner, value))})"
        if kind is dict:
            return "{" + ", ".join(f"{inner(key)}: {inner(item)}" for key, item in value.items()) + "}"
        if kind in (range, slice):
            return f"{kind.__name__}({inner(value.start)}, {inner(value.stop)}, {inner(value.step)})"
        if kind is complex:
            return f"complex({inner(value.real)}, {inner(value.imag)})"
        if isinstance(value, np.dtype) and _is_plain(value):
            return literal(value)
        if (kind is np.ndarray or isinstance(value, np.generic)) and _is_plain(value.dtype):
            return self._weights.expression(np.array(value)) + (".copy()" if kind is np.ndarray else "[()]")
        if kind is functools.partial:
            return f"partial({inner(value.func)}, *{inner(value.args)}, **{inner(value.keywords)})"
        if isinstance(value, ModuleType):
            return self._module(value.__name__)
        if (found := self._in_a_library(value, name)) is not None:
            return found
        if isinstance(value, FunctionType):
            definition = definition_of(value)
            definition.name += f"_{len(self.definitions)}"
            self.definitions.append(ast.unparse(definition))
            self._unfinished.append((value, definition))
            return f"FunctionType({definition.name}.__code__, globals().copy(), {value.__name__!r})"
        wrapped = getattr(value, "__wrapped__", None)
        if hasattr(value, "cache_parameters"):
            return f"lru_cache(**{inner(value.cache_parameters())})({inner(wrapped)})"
        if kind is Compiled and wrapped in self._ops:
            return inner(wrapped)
        raise UnportableError(
            f"{name} is an object of type {kind.__name__}, which a package cannot hold. "
            "Use numbers, strings, NumPy arrays, lists and dicts of those, and plain functions"
        )

    def _finish(self, function: FunctionType, definition: ast.FunctionDef) -> None:
        mentioned = set()
        for node in ast.walk(definition):
            if isinstance(node, ast.Attribute):
                mentioned.add(node.attr)
            elif isinstance(node, ast.Import):
                for each in node.names:
                    self._module(each.name)
            elif isinstance(node, ast.ImportFrom):
                self._module("." * node.level + (node.module or ""))
        variable = self._variables[id(function)][0]
        for name, value in outer_values(function).items():
            self.statements.append(f"{variable}.__globals__[{name!r}] = {self._expression(value, name)}")
            if isinstance(value, ModuleType):
                self._import_submodules(value, mentioned)
        for key in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, key):
                self.statements.append(f"{variable}.{key} = {self._expression(defaults, 'a default')}")

    def _import_submodules(self, module: ModuleType, mentioned: set[str]) -> None:
        """`scipy.special.erf` works only after `import scipy.special`."""
        for name in sorted(mentioned):
            if (submodule := sys.modules.get(f"{module.__name__}.{name}")) is not None and submodule is not module:
                self._expression(submodule, name)
                self._import_submodules(submodule, mentioned)

    def _in_a_library(self, value: Any, name: str) -> str | None:
        """By the shortest module that has it, since the longer ones are often private. A ufunc may name none."""
        home = getattr(value, "__module__", None)
        modules = accumulate(home.split("."), "{}.{}".format) if home else ("numpy", "scipy.special")
        for module, key in product(modules, (getattr(value, "__name__", name), name)):
            if key.isidentifier() and getattr(sys.modules.get(module), key, None) is value and self._require(module):
                return f"{self._module(module)}.{key}"
        return None

    def _module(self, name: str) -> str:
        if not self._require(name):
            raise UnportableError(
                f"it uses the module {name}, which the package cannot depend on. If that is your own, put "
                "`from ... import ...` at the top of the file, for the functions and constants that the op needs"
            )
        return f"import_module({name!r})"

    def _require(self, module: str) -> bool:
        """Whether a package can have it: as part of Python, or as a dependency that pip can find by name."""
        top = module.partition(".")[0]
        if top in sys.stdlib_module_names or top == "numpy":
            return True
        projects = set(self._projects.get(top, ()))
        is_users = any(str(getattr(each, "__module__", "")).partition(".")[0] == top for each in self._ops)
        if top == "gpurt" or is_users or len(projects) != 1:
            return False
        project = importlib.metadata.distribution(projects.pop())
        if project.read_text("direct_url.json") is not None:  # It was installed from a path or an address.
            return False
        self.requirements.add(f"{project.name}>={project.version.partition('+')[0]}")
        return True

    @functools.cached_property
    def _projects(self) -> Any:
        return importlib.metadata.packages_distributions()


def _is_plain(dtype: np.dtype) -> bool:
    return dtype.kind in "biufc" and dtype.isnative and dtype.type.__module__ == "numpy"
