"""Upgrades for the ops that onnx.version_converter gets wrong, or converts only when it knows their shapes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from gpurt.support.errors import Error


class Rewriter:
    """Edits one node in place, and adds nodes around it."""

    def __init__(self, node: ir.Node, opset: int, names: set[str | None]) -> None:
        self.node = node
        self.opset = opset
        self._names = names

    def input(self, index: int) -> ir.Value | None:
        return self.node.inputs[index] if index < len(self.node.inputs) else None

    def take(self, name: str, default: Any = None) -> Any:
        """Remove an attribute, and return its value."""
        attribute = self.node.attributes.pop(name, None)
        return default if attribute is None else attribute.value

    def set(self, **attributes: Any) -> None:
        for attribute in ir.convenience.convert_attributes(attributes):
            self.node.attributes[attribute.name] = attribute

    def set_inputs(self, *inputs: ir.Value | None) -> None:
        self.node.resize_inputs(len(inputs))
        for index, value in enumerate(inputs):
            self.node.replace_input_with(index, value)

    def before(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        node = ir.node(op_type, inputs, attributes, outputs=[self._fresh()])
        self.node.prepend(node)
        return node.outputs[0]

    def after(self, op_type: str, *inputs: ir.Value, **attributes: Any) -> None:
        """Pass the node's output through one more op, which takes over its name and its readers."""
        old, new = self.node.outputs[0], self._fresh()
        old.name, new.name = new.name, old.name
        new.type, new.shape, old.shape = old.type, old.shape, None
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        self.node.append(ir.node(op_type, [old, *inputs], attributes, outputs=[new]))

    def constant(self, data: Any, dtype: type | None = None) -> ir.Value:
        return self.before("Constant", value=ir.tensor(np.asarray(data, dtype)))

    def scalar_like_input(self, number: float) -> ir.Value:
        return self.before("CastLike", self.constant(number, np.float32), self.input(0))

    def refuse(self, found: str, remedy: str = "Export the model with a newer opset.") -> Error:
        node = self.node
        return Error(f"Cannot bring {node.op_type} node {node.name!r} up from opset {self.opset}: {found}. {remedy}")

    def _fresh(self) -> ir.Value:
        name = f"{self.node.op_type}_upgrade_{len(self._names)}"
        while name in self._names:
            name += "_"
        self._names.add(name)
        return ir.Value(name=name)


def constant_of(value: ir.Value | None) -> np.ndarray | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def correct_softmax(edit: Rewriter, rank: int | None) -> None:
    """These normalised over all axes from `axis` on. The converter takes an unknown rank for zero."""
    axis, x = edit.take("axis", 1), edit.input(0)
    edit.set(axis=-1)
    if axis != -1 and axis + 1 != rank:
        edit.set_inputs(edit.before("Flatten", x, axis=axis))
        edit.after("Reshape", edit.before("Shape", x), allowzero=1)


def _clip(edit: Rewriter) -> None:
    """The converter makes float32 bounds whatever the input's type."""
    bounds = [edit.take("min"), edit.take("max")]
    edit.set_inputs(edit.input(0), *(None if bound is None else edit.scalar_like_input(bound) for bound in bounds))


def _pad(edit: Rewriter) -> None:
    """The converter makes a float32 fill value whatever the input's type."""
    pads, value = edit.take("pads"), edit.take("value", 0.0)
    if pads is None:
        raise edit.refuse("it has no `pads`")
    edit.set_inputs(edit.input(0), edit.constant(pads, np.int64), *([edit.scalar_like_input(value)] if value else []))


def _resize(edit: Rewriter) -> None:
    if edit.opset >= 11:
        _resize_11(edit)
        return
    edit.node.op_type = "Resize"
    listed = edit.take("scales")
    scales = edit.input(1) if listed is None else edit.constant(listed, np.float32)
    if scales is None:
        raise edit.refuse("it has no `scales`")
    mode = "nearest" if edit.take("mode", "nearest").lower() == "nearest" else "linear"
    edit.set(mode=mode, coordinate_transformation_mode="asymmetric")
    edit.set_inputs(edit.input(0), None, scales)
    if mode == "linear":
        return
    # Nearest rounded down along the axes that grow, and up along those that shrink. The converter always rounds down.
    edit.set(nearest_mode="floor")
    known = constant_of(scales)
    if known is not None and (known >= 1).all():
        return
    if known is not None and (known <= 1).all():
        edit.set(nearest_mode="ceil")
        return
    one = edit.constant(1, np.float32)
    shrinking = {"mode": mode, "coordinate_transformation_mode": "asymmetric", "nearest_mode": "ceil"}
    shrunk = edit.before("Resize", edit.input(0), None, edit.before("Min", scales, one), **shrinking)
    edit.set_inputs(shrunk, None, edit.before("Max", scales, one))


def _resize_11(edit: Rewriter) -> None:
    """`roi` and `scales` could not be left out, so exporters passed empty tensors."""
    transformation = edit.node.attributes.get_string("coordinate_transformation_mode")
    roi = edit.input(1) if transformation == "tf_crop_and_resize" else None
    sizes = edit.input(3)
    known = constant_of(sizes)
    if sizes is None or (known is not None and known.size == 0):
        edit.set_inputs(edit.input(0), roi, edit.input(2))
    else:
        edit.set_inputs(edit.input(0), roi, None, sizes)
    if transformation == "tf_half_pixel_for_nn":
        # Opset 13 dropped this mode. It is half a pixel past half_pixel, so its floor is the other's rounding.
        attributes = edit.node.attributes
        if (attributes.get_string("mode", "nearest"), attributes.get_string("nearest_mode")) != ("nearest", "floor"):
            raise edit.refuse("tf_half_pixel_for_nn has a newer form only with nearest and floor")
        edit.set(coordinate_transformation_mode="half_pixel", nearest_mode="round_prefer_ceil")


def _scatter(edit: Rewriter) -> None:
    """Only the name changed, but the converter wants the input's rank."""
    edit.node.op_type = "ScatterElements"


def _split(edit: Rewriter) -> None:
    """The converter takes an omitted `split` input, written as an empty name, for a given one."""
    if sizes := edit.take("split"):
        edit.set_inputs(edit.input(0), edit.constant(sizes, np.int64))
    elif edit.input(1) is None:
        edit.set_inputs(edit.input(0))
        edit.set(num_outputs=len(edit.node.outputs))


def _batch_normalization(edit: Rewriter) -> None:
    """The converter refuses `spatial=0`, and the unused training outputs that old exporters left on."""
    if any(output.uses() or output.is_graph_output() for output in edit.node.outputs[1:]):
        raise edit.refuse("its training outputs are used", "Export the model in evaluation mode.")
    edit.node.resize_outputs(1)
    if edit.take("spatial", 1) == 0:
        # Statistics for each element of a sample are those of a flat sample's channels.
        x, flat = edit.input(0), edit.constant([-1], np.int64)
        statistics = [edit.before("Reshape", value, flat) for value in edit.node.inputs[1:]]
        edit.set_inputs(edit.before("Flatten", x, axis=1), *statistics)
        edit.after("Reshape", edit.before("Shape", x), allowzero=1)


def _group_normalization(edit: Rewriter) -> None:
    """Scale and bias went from one a group to one a channel. The converter also narrows `stash_type`."""
    x = edit.input(0)
    groups = edit.constant([edit.node.attributes.get_int("num_groups")], np.int64)
    size = edit.before("Div", edit.before("Shape", x, start=1, end=2), groups)
    table = edit.before("Concat", groups, size, axis=0)
    column, flat = edit.constant([-1, 1], np.int64), edit.constant([-1], np.int64)
    spread = [edit.before("Expand", edit.before("Reshape", value, column), table) for value in edit.node.inputs[1:]]
    edit.set_inputs(x, *(edit.before("Reshape", value, flat) for value in spread))


def _scan(edit: Rewriter) -> None:
    """Scan had a batch axis. The converter drops it from the declared shapes, and so changes the model's inputs."""
    raise edit.refuse("its batch axis has no equivalent in later opsets")


# Each op's last change of form, and the upgrade from any opset before it.
CORRECTIONS: dict[str, tuple[int, Callable[[Rewriter], None]]] = {
    "BatchNormalization": (14, _batch_normalization),
    "Clip": (11, _clip),
    "GroupNormalization": (21, _group_normalization),
    "Pad": (11, _pad),
    "Resize": (13, _resize),
    "Scan": (9, _scan),
    "Scatter": (23, _scatter),
    "Split": (18, _split),
    "Upsample": (11, _resize),
}
