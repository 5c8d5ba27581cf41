"""Bring an older model to opset 23.

onnx.version_converter is never shown the model. It would copy the weights, stop at the first op that it does not
know, and trust stale shapes. It gets a graph of just the nodes whose form has changed, cut loose from each other.
"""

import onnx.defs
import onnx.version_converter
import onnx_ir as ir

from gpurt.frontends.onnx.corrections import CORRECTIONS, Rewriter, constant_of, correct_softmax
from gpurt.frontends.onnx.ranks import infer_ranks
from gpurt.passes.prepare.check_form import check_node

OLDEST_OPSET = 7
OPSET = 23
IR_VERSION = 11

_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
# The ops that the converter rewrites correctly without knowing any type, each with the opset of its last change.
# Those in neither this table nor CORRECTIONS only gained types, or attributes that default to the old meaning.
CONVERTED = {
    "DFT": 20,
    "Dropout": 12,
    "GridSample": 20,
    "ReduceSum": 13,
    "RoiAlign": 16,
    "Slice": 10,
    "Squeeze": 13,
    "TopK": 10,
    "Unsqueeze": 13,
    **{f"Reduce{name}": 18 for name in _REDUCTIONS},
}


def upgrade(model: ir.Model) -> None:
    opset = model.opset_imports.setdefault("", OPSET)
    if opset >= OPSET:
        return
    names = {value.name for graph in model.graphs() for value in (*graph.inputs, *graph.initializers.values())}
    names |= {value.name for node in model.graph.all_nodes() for value in node.outputs}
    nodes = [node for node in model.graph.all_nodes() if node.domain == ""]
    for node in nodes:
        if node.op_type in CONVERTED or node.op_type in CORRECTIONS or node.op_type in _SOFTMAXES:
            check_node(node, {"": opset})
    changed = [node for node in nodes if opset < CONVERTED.get(node.op_type, 0) and onnx.defs.has(node.op_type, opset)]
    if changed:
        _convert(changed, opset, names)
    for node in nodes:
        node.version = None
        if node.op_type in CORRECTIONS:
            last_change, correct = CORRECTIONS[node.op_type]
            if opset < last_change:
                correct(Rewriter(node, opset, names))
    model.opset_imports[""] = OPSET
    model.ir_version = max(model.ir_version, IR_VERSION)
    if opset < 13:
        _upgrade_softmaxes(model, opset, names)


def _upgrade_softmaxes(model: ir.Model, opset: int, names: set[str | None]) -> None:
    """Last, because the newer opset infers more ranks, and a Softmax left bare can be fused into attention."""
    nodes = [node for node in model.graph.all_nodes() if node.domain == "" and node.op_type in _SOFTMAXES]
    ranks = infer_ranks(model) if any(node.attributes.get_int("axis") != -1 for node in nodes) else {}
    for node in nodes:
        edit = Rewriter(node, opset, names)
        x = edit.input(0)
        correct_softmax(edit, ranks.get(x.name) if x is not None and x.graph is model.graph else None)


def _convert(nodes: list[ir.Node], opset: int, names: set[str | None]) -> None:
    originals: dict[str | None, ir.Value | None] = {}
    carrier = ir.Graph([], [], nodes=[], opset_imports={"": opset}, name="carrier")
    for index, node in enumerate(nodes):
        inputs = [value and ir.Value(name=f"input_{index}_{slot}") for slot, value in enumerate(node.inputs)]
        originals.update({copy.name: value for copy, value in zip(inputs, node.inputs, strict=True) if copy})
        carrier.inputs.extend(filter(None, inputs))
        carrier.append(ir.Node("", node.op_type, inputs, node.attributes.values(), num_outputs=len(node.outputs)))
    proto = onnx.version_converter.convert_version(ir.to_proto(ir.Model(carrier, ir_version=IR_VERSION)), OPSET)
    converted = [node for node in ir.serde.deserialize_graph(proto.graph) if node.op_type != "Constant"]
    for node, new in zip(nodes, converted, strict=True):
        rewriter = Rewriter(node, opset, names)
        operands: list[ir.Value | None] = []
        for value in new.inputs:
            array = constant_of(value)
            operands.append(value and originals[value.name] if array is None else rewriter.constant(array))
        rewriter.set_inputs(*operands)
        node.attributes.clear()
        node.attributes.update(new.attributes)
