"""Writes the module that names the ops which a model uses, and that defines those which are the user's own."""

import onnx_ir as ir

from gpurt import numpy_ops
from gpurt.build import custom_ops
from gpurt.numpy_ops.registry import OPERATORS
from gpurt.support.errors import Error
from gpurt.tools.export.codegen.literals import indented
from gpurt.tools.export.codegen.user_code import UserCode
from gpurt.tools.export.codegen.user_source import UnportableError
from gpurt.tools.export.codegen.weights import Weights

_CUSTOM = '''"""The model's custom ops. `define` gives each function the globals and the defaults that it had."""

from __future__ import annotations

from functools import lru_cache, partial
from importlib import import_module
from types import FunctionType

import numpy as np

from .numpy_ops.registry import OPERATORS, replace_op
from .runtime.custom_calls import call_custom, check_result'''


class Operators:
    def __init__(self, weights: Weights) -> None:
        self.modules = {"gpurt.numpy_ops.registry"}  # Those of gpurt's that the ops need.
        self.user_code = UserCode(weights)
        self.custom: dict[str, str] = {}  # The variable that holds each one's function.
        self._standard: set[str] = set()

    def add(self, node: ir.Node) -> str:
        """Gives the expression for the node's op."""
        name = node.op_type
        if numpy_ops.reference_reason(node):
            raise Error(
                f"Cannot export the {name} node {node.name!r}: the op is not one of gpurt's own NumPy functions, "
                "so there is no source to copy. Run the model with gpurt, or export it with --format onnx."
            )
        if (definition := custom_ops.definitions().get(name)) is None:
            self.modules.add(OPERATORS[name].function.__module__)
            self._standard.add(name)
            return f"ops.{name}"
        try:
            self.custom[name] = self.user_code.add(definition.function)
        except UnportableError as error:
            raise Error(f"Cannot export the op {definition.name!r}: {error}.") from None
        self.modules.add("gpurt.runtime.custom_calls")
        return f"custom_ops.OPERATORS[{name!r}]"

    def files(self) -> dict[str, str]:
        imports = [module.removeprefix("gpurt").rpartition(".") for module in sorted(self.modules)]
        lines = ['"""The ops that the model uses. Importing a family registers its ops."""\n']
        lines += [f"from {folder} import {name}" for folder, _, name in imports]
        lines += ["", *(f"{name} = registry.OPERATORS[{name!r}]" for name in sorted(self._standard)), ""]
        files = {"ops.py": "\n".join(lines)}
        if self.custom:
            entries = [f"replace_op({name!r}, partial(call_custom, {each}))" for name, each in self.custom.items()]
            define = "\n".join(["def define(w):", *indented([*self.user_code.statements, *entries]), ""])
            files["custom_ops.py"] = "\n\n\n".join([_CUSTOM, *self.user_code.definitions, define])
        return files
