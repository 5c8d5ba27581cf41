"""A whole Paddle program to an ONNX model."""

from collections import Counter

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

import gpurt.frontends.paddle.ops  # noqa: F401 - importing them fills the registry
from gpurt.frontends.onnx.upgrade import IR_VERSION
from gpurt.frontends.paddle.formats.parameters import Parameters
from gpurt.frontends.paddle.formats.program import Program
from gpurt.frontends.paddle.lowering.builder import Builder, open_shape
from gpurt.frontends.paddle.lowering.registry import LOWERINGS
from gpurt.frontends.paddle.lowering.scope import Scope
from gpurt.support.errors import Error


def require_known_ops(program: Program) -> None:
    unknown = Counter(op.type for op in program.main.walk() if (program.dialect, op.type) not in LOWERINGS)
    if unknown:
        found = ", ".join(f"{name} ({count})" for name, count in sorted(unknown.items()))
        raise Error(
            f"{program.label}: expected only Paddle ops that gpurt supports, found {found}. "
            "Export the model without them, or convert the model with paddle2onnx."
        )


def lower(program: Program, parameters: Parameters) -> ir.Model:
    main = program.main
    builder = Builder([*main.arguments, *program.outputs])
    scope = Scope(builder, program, Counter(main.reads()), {})
    for name, array in parameters.items():
        scope.values[name] = builder.parameter(name, array)
    for name in main.arguments:
        declared = scope.declared(name)
        if declared.dtype is None or declared.shape is None:
            raise Error(
                f"{program.label}: expected input {name!r} to be a tensor of real numbers, found another type. "
                "Export the model without its tokeniser or other preprocessing."
            )
        # Paddle runs any size, whatever was declared, so no lowering may see the declared ones.
        value = ir.Value(name=name, type=ir.TensorType(declared.dtype), shape=open_shape(len(declared.shape)))
        scope.values[name] = value
        builder.main.inputs.append(value)
    scope.run(main)
    _add_outputs(scope)
    model = ir.Model(builder.main, ir_version=IR_VERSION, producer_name="paddle")
    RemoveUnusedNodesPass()(model)
    for name, value in zip(main.arguments, model.graph.inputs, strict=True):
        value.shape = ir.Shape(scope.declared(name).shape or ())
    for node in model.graph.all_nodes():
        for value in node.outputs:
            if value not in model.graph.outputs:
                value.shape = None
    return model


def _add_outputs(scope: Scope) -> None:
    program, graph = scope.program, scope.builder.main
    named = {value.name: value for value in graph.inputs}
    for name, variable in zip(program.outputs, program.main.results, strict=True):
        value = scope.values.get(variable)
        if not isinstance(value, ir.Value) or not isinstance(value.type, ir.TensorType):
            raise Error(
                f"{program.label}: expected output {name!r} to be a tensor that inference computes, found none. "
                "Export the model in evaluation mode, with its lists stacked."
            )
        if name not in named or (named[name].is_graph_input() and named[name] is not value):
            if value.producer() is None or value.is_graph_output():
                value = scope.builder.op("Identity", value)
            value.name = scope.builder.unique(name) if name in named else name
            declared = value.meta["declared_shape"] = scope.declared(variable).shape
            if value.shape is not None and declared is not None and len(declared) == len(value.shape):
                value.shape = ir.Shape(declared)
            named[name] = value
        graph.outputs.append(named[name])
