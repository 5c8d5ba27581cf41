"""Writes the module that names the ops which a model uses."""

import onnx_ir as ir

from gpurt import numpy_ops
from gpurt.numpy_ops.registry import OPERATORS
from gpurt.support.errors import Error


class Operators:
    def __init__(self) -> None:
        self.modules = {"gpurt.numpy_ops.registry"}  # Those of gpurt's that the ops need.
        self._identifiers: dict[str, str] = {}

    def add(self, node: ir.Node) -> str:
        """Gives the op's identifier in the module."""
        if numpy_ops.reference_reason(node) or "::" in node.op_type:
            raise Error(
                f"Cannot export the {node.op_type} node {node.name!r}: the op is not one of gpurt's own NumPy "
                "functions, so there is no source to copy. Run the model with gpurt, or export it with --format onnx."
            )
        self.modules.add(OPERATORS[node.op_type].function.__module__)
        return self._identifiers.setdefault(node.op_type, node.op_type)

    def source(self) -> str:
        imports = [module.removeprefix("gpurt").rpartition(".") for module in sorted(self.modules)]
        lines = ['"""The ops that the model uses. Importing a family registers its ops."""\n']
        lines += [f"from {folder} import {name}" for folder, _, name in imports]
        lines += ["", *(f"{each} = registry.OPERATORS[{name!r}]" for name, each in sorted(self._identifiers.items()))]
        return "\n".join([*lines, ""])
