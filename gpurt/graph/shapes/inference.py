"""Finds every value's type and symbolic shape.

A shape is exact or it is a new symbol, read from the real result at run time: kernels trust these sizes, so
nothing is taken from the sizes that a file declares for its inner values.
"""

from collections.abc import Iterable, Sequence

import onnx
import onnx_ir as ir

from gpurt.graph import limits
from gpurt.graph.dims import Dim, Symbol, is_static
from gpurt.graph.facts import BOOL, INT64, Facts, Operation, UnknownError, constant, facts, requirements
from gpurt.graph.shape_rules import RULES
from gpurt.graph.shapes.contents import derive_contents
from gpurt.graph.shapes.ranks import implied_sizes
from gpurt.support.errors import Error

OPSET = "opset"  # The key, in a graph's meta, of the model's version of ONNX's ops.


def declare(value: ir.Value, known: Facts, sizes: Sequence[Dim | None] | None = None) -> None:
    """Sets a value's facts, with a new symbol for each of `sizes` that is None."""
    if sizes is not None:
        known.shape = tuple(
            Symbol(f"{value.name}.{axis}", value, axis).dim if size is None else size for axis, size in enumerate(sizes)
        )
    if len(known.shape or ()) > limits.MOST_RANK:  # One op can double a rank.
        limits.require_at_most(limits.MOST_RANK, len(known.shape or ()), "axes", f"The value {value.name!r}")
    value.meta["facts"] = known


def declare_inputs(graph: ir.Graph) -> None:
    """Gives inputs their declared types. Open sizes of different inputs that have one name become one symbol.

    Within an input they stay apart: some exporters give height and width the same name.
    """
    named: dict[str, Dim] = {}
    for value in graph.inputs:
        dtype = value.dtype.numpy() if isinstance(value.type, ir.TensorType) and value.dtype else None
        declared = list(value.shape or ())
        sizes: list[Dim | None] = []
        for axis, size in enumerate(declared):
            if isinstance(size, int):
                sizes.append(size)
            elif size.value is None or declared.count(size) > 1:
                sizes.append(None)
            else:
                sizes.append(named.setdefault(size.value, Symbol(size.value, value, axis).dim))
        declare(value, Facts(dtype), None if value.shape is None or dtype is None else sizes)


def has_exact_shapes(node: ir.Node) -> bool:
    """Whether a rule gave the shapes of all the outputs in use."""
    return node.meta.get("exact", False)


def describe(node: ir.Node, shapes: Iterable[object]) -> str:
    return f"{node.op_type} node {node.name!r} (input shapes {', '.join(map(str, shapes))})"


def infer_node(node: ir.Node) -> None:
    operation = Operation(node)
    node.meta["requirements"], node.meta["exact"] = [], False
    results: list[Facts] = []
    try:
        if node.domain == "" and node.op_type in RULES:
            found = RULES[node.op_type](operation)
            results = (found if isinstance(found, list) else [found])[: len(node.outputs)]
    except UnknownError:
        node.meta["requirements"] = []
    except (ValueError, IndexError, TypeError, ArithmeticError) as error:
        _refuse(node, f"is malformed: {error}")
    for requirement in requirements(node):
        if requirement.holds == 0:
            _refuse(node, f"needs {requirement.need}")
            results = []
    if node.op_type in ("If", "Loop", "Scan", "SequenceMap"):
        _infer_control_flow(operation)
        return
    if len(results) < len(node.outputs):
        _infer_with_onnx(node)
    for value, known in zip(node.outputs, results, strict=False):
        declare(value, known)
    if results and not any(operation.needs_output(index) for index in range(len(results), len(node.outputs))):
        node.meta["exact"] = True
        derive_contents(operation)


def _refuse(node: ir.Node, problem: str) -> None:
    """In a branch, which may never be taken, the node is left for NumPy to refuse."""
    if node.graph is None or not node.graph.meta.get("conditional"):
        shapes = (list(shape) if (shape := facts(value).shape) is not None else "?" for value in node.inputs if value)
        raise Error(f"The model cannot run at any size: {describe(node, shapes)} {problem}. Export the model again.")
    node.meta["requirements"] = []


def infer(graph: ir.Graph) -> None:
    """Infers all values from the facts of the graph's inputs, and of the outer values that it uses."""
    for node in graph:
        infer_node(node)


def infer_shapes(graph: ir.Graph) -> None:
    """Afresh, from what the inputs declare."""
    declare_inputs(graph)
    infer(graph)


def opset_of(node: ir.Node) -> int:
    if node.domain:
        return node.version or 1
    newest = onnx.defs.onnx_opset_version()
    return newest if node.graph is None else node.graph.meta.get(OPSET, newest)


def _type_proto(value: ir.Value) -> onnx.TypeProto:
    known = facts(value)
    if known.dtype is None:
        declared = onnx.TypeProto() if value.type is None else ir.serde.serialize_type(value.type)
        return value.meta.get("type") or declared
    sizes = None if known.shape is None else [size if isinstance(size, int) else None for size in known.shape]
    return onnx.helper.make_tensor_type_proto(ir.DataType.from_numpy(known.dtype), sizes)


def node_proto(node: ir.Node) -> onnx.NodeProto:
    """The node on its own, with inputs named in0, in1... and outputs out0, out1..."""
    inputs = ["" if value is None else f"in{index}" for index, value in enumerate(node.inputs)]
    outputs = [f"out{index}" for index in range(len(node.outputs))]
    proto = onnx.helper.make_node(node.op_type, inputs, outputs, domain=node.domain)
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    return proto


def _infer_with_onnx(node: ir.Node) -> None:
    """For an op with no rule. It runs on the host, so only types, ranks and fixed sizes are wanted."""
    proto = node_proto(node)
    inputs = {name: value for name, value in zip(proto.input, node.inputs, strict=True) if value is not None}
    data = {
        name: onnx.numpy_helper.from_array(array)
        for name, value in inputs.items()
        if facts(value).is_small and (array := constant(value)) is not None
    }
    try:
        schema = onnx.defs.get_schema(node.op_type, opset_of(node), node.domain)
        types = {name: _type_proto(value) for name, value in inputs.items()}
        found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data)
    except (onnx.defs.SchemaError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        found = {}
    for index, value in enumerate(node.outputs):
        value.meta["type"] = found.get(f"out{index}", onnx.TypeProto())
        tensor = value.meta["type"].tensor_type
        dtype = ir.DataType(tensor.elem_type).numpy() if tensor.elem_type else None
        sizes: Sequence[Dim | None] | None = None
        if tensor.HasField("shape"):
            # Some of ONNX's rules read an open size as 0.
            sizes = [size.dim_value or None for size in tensor.shape.dim]
        elif index == 0 and node.domain == "":
            sizes = implied_sizes(Operation(node))
        declare(value, Facts(dtype), None if dtype is None else sizes)


def _common_sizes(values: Sequence[ir.Value]) -> list[Dim | None] | None:
    """The fixed sizes that all the values share, or None if their ranks may differ."""
    shapes = [shape for value in values if (shape := facts(value).shape) is not None]
    if len(shapes) < len(values) or len({len(shape) for shape in shapes}) > 1:
        return None
    return [sizes[0] if is_static(sizes) and len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]


def _declare_either(value: ir.Value, choices: Sequence[ir.Value]) -> None:
    value.meta["type"] = choices[0].meta.get("type")
    declare(value, Facts(facts(choices[0]).dtype), _common_sizes(choices))


def _infer_control_flow(operation: Operation) -> None:
    node = operation.node
    bodies = [each.as_graph() for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]
    for body in bodies:
        body.meta[OPSET], body.meta["conditional"] = opset_of(node), True
    if node.op_type == "If":
        for body in bodies:
            infer(body)
        for value, *choices in zip(node.outputs, *(body.outputs for body in bodies), strict=True):
            _declare_either(value, choices)
    elif node.op_type == "Loop":
        _infer_loop(operation, bodies[0])
    elif node.op_type == "SequenceMap":
        for value in bodies[0].inputs:
            declare(value, Facts(None if value.dtype is None else value.dtype.numpy()))
        infer(bodies[0])
        for value in node.outputs:
            declare(value, Facts())
    else:
        for value, outer in zip(bodies[0].inputs, node.inputs, strict=True):
            declare(value, Facts(facts(outer).dtype if outer else None))
        infer(bodies[0])
        for value, inner in zip(node.outputs, bodies[0].outputs, strict=True):
            declare(value, Facts(facts(inner).dtype))


def _infer_loop(operation: Operation, body: ir.Graph) -> None:
    """A carried value keeps only those fixed sizes that an iteration leaves as they were."""
    counter, condition, *carried = body.inputs
    body.meta["is_loop_body"] = True
    declare(counter, Facts(INT64, ()))
    declare(condition, Facts(BOOL))
    for index, value in enumerate(carried, 2):
        _declare_either(value, [operation.value(index)])
    while True:
        infer(body)
        pairs = list(zip(carried, body.outputs[1:], strict=False))
        changed = [pair for pair in pairs if _common_sizes(pair) != _common_sizes(pair[:1])]
        if not changed:
            break
        for pair in changed:
            _declare_either(pair[0], pair)
    for value, inner in zip(operation.node.outputs, carried, strict=False):
        _declare_either(value, [inner])
    for value, inner in zip(operation.node.outputs[len(carried) :], body.outputs[1 + len(carried) :], strict=True):
        shape = facts(inner).shape
        declare(value, Facts(facts(inner).dtype), None if shape is None else [None] * (len(shape) + 1))
