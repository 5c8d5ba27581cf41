"""Finds the source of the ops that a model uses, and writes the module that names them."""

import inspect
from typing import Any

import numpy as np
import onnx_ir as ir

from gpurt import numpy_ops
from gpurt.numpy_ops.registry import OPERATORS
from gpurt.support.errors import Error
from gpurt.tools.export.codegen.excerpts import Excerpts, exported_name


def check_exportable(node: ir.Node) -> None:
    operator = None if numpy_ops.reference_reason(node) else OPERATORS.get(node.op_type)
    if operator is None or not inspect.unwrap(operator.function).__module__.startswith("gpurt.numpy_ops."):
        raise Error(
            f"Cannot export the {node.op_type} node {node.name!r}: the op is not one of gpurt's own NumPy functions, "
            "so there is no source to copy. Run the model with gpurt, or export it with --format onnx."
        )


def operators_source(names: set[str], excerpts: Excerpts) -> str:
    imports, lines = set(), []
    for name in sorted(names):
        operator = OPERATORS[name]
        function = inspect.unwrap(operator.function)
        definition, is_made, _ = function.__qualname__.partition(".<locals>.")
        parent, _, module = exported_name(function.__module__).rpartition(".")
        imports.add(f"from .{parent} import {module}")
        if not is_made:
            expression = f"{module}.{definition}"
        elif decorated := excerpts.decorated_with(function.__module__, name):
            definition, expression = decorated, f"REGISTERED[{name!r}]"
        else:
            expression = f"{module}.{definition}({_factory_arguments(name, function, definition)})"
        excerpts.take(function.__module__, definition)
        lines.append(f"{name} = operator({name!r}, {expression}{', counts_outputs=True' * operator.counts_outputs})")
    for needed in ("REGISTERED", "operator"):
        excerpts.take("gpurt.tools.export.codegen.runtime.calls", needed)
    header = ['"""The ops that the model uses, by their names in ONNX."""', "", "import numpy as np", ""]
    return "\n".join([*header, *sorted(imports), "from .runtime.calls import REGISTERED, operator", "", *lines, ""])


def _factory_arguments(name: str, function: Any, factory: str) -> str:
    """Some ops are made by a function from a ufunc, which their closure still holds."""
    held = inspect.getclosurevars(function).nonlocals
    ufuncs: list[Any] = [held.get(key) for key in inspect.signature(function.__globals__[factory]).parameters]
    if not all(isinstance(each, np.ufunc) and getattr(np, each.__name__, None) is each for each in ufuncs):
        raise Error(f"Cannot export {name}: gpurt makes it at import, from no source. Export with --format onnx.")
    return ", ".join(f"np.{each.__name__}" for each in ufuncs)
