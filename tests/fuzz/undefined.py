"""Inputs for which ONNX Runtime's result is no reference: ONNX leaves it open, or says otherwise."""

import numpy as np
from onnx import helper

_ORDERING = ("ArgMax", "ArgMin", "GlobalMaxPool", "Hardmax", "MaxPool", "ReduceMax", "ReduceMin", "TopK", "Unique")
_WINDOWED = ("AveragePool", "Conv", "ConvInteger", "DeformConv", "LpPool", "MaxPool", "QLinearConv")


def why_undefined(node, values):
    """`values` has every tensor of a run, by name."""
    inputs = [values.get(name) for name in node.input]
    if not inputs or (x := inputs[0]) is None or (result := values.get(node.output[0])) is None:
        return None
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    floats = [each for each in inputs if each is not None and each.dtype.kind == "f"]
    return _left_open(node.op_type, attributes, x, floats, result) or _misread(node.op_type, attributes, floats, result)


def _is_finite(arrays):
    return all(np.isfinite(each).all() for each in arrays)


def _left_open(op_type, attributes, x, floats, result):
    has_nan, gives_integers = any(np.isnan(each).any() for each in floats), result.dtype.kind in "iu"
    interpolates = op_type == "RoiAlign" or (op_type == "Resize" and attributes.get("mode", b"nearest") != b"nearest")
    if has_nan and (op_type in _ORDERING or attributes.get("reduction") in (b"max", b"min")):
        return "open: the order of NaN"
    if interpolates and not _is_finite(floats):
        return "open: whether a pixel that is not finite counts at a weight of 0"
    if gives_integers and (interpolates or op_type in ("ReduceLogSum", "ReduceLogSumExp")):
        return "open: how a fraction becomes an integer"
    match op_type:
        case "Cast" | "CastLike" if x.dtype.kind == "f" and gives_integers and not _fits(x, result.dtype):
            return "open: a float that its integer type cannot hold"
        case "QuantizeLinear" | "DynamicQuantizeLinear" if has_nan or (op_type[0] == "D" and not _is_finite(floats)):
            return "open: a float that its integer type cannot hold"
        case "ReduceMean" | "GlobalAveragePool" | "RoiAlign" | "GridSample" if not x.size and result.size:
            return "open: the mean of nothing"
        case "AffineGrid" if attributes.get("align_corners") and 1 in result.shape[1:-1]:
            return "open: where a lone pixel lies between the corners"
        case "TopK" if attributes.get("sorted") == 0:
            return "open: the order of an unsorted TopK"
    return None


def _misread(op_type, attributes, floats, result):
    is_same = attributes.get("auto_pad", b"").startswith(b"SAME")
    if op_type in _WINDOWED and 0 in result.shape[2:]:
        return "ONNX Runtime gives nothing for an input that is smaller than its window"
    if op_type.endswith("Pool") and is_same and max(attributes.get("dilations", [1])) > 1:
        return "ONNX Runtime pads a pooling as if it were not dilated"
    match op_type:
        case "ConvTranspose" if is_same and "output_shape" not in attributes and _is_short(attributes, floats, result):
            return "ONNX Runtime does not fill a ConvTranspose up to its size"
        case "LSTM" | "GRU" | "RNN" | "Attention" | "LogSoftmax" if not _is_finite(floats):
            return "ONNX Runtime clamps what is not finite"
        case "Resize" if min(attributes.get("axes", [0])) < 0 and "keep_aspect_ratio_policy" in attributes:
            return "ONNX Runtime passes over a negative axis when it keeps an aspect ratio"
    return None


def _is_short(attributes, floats, result):
    return tuple(np.multiply(floats[0].shape[2:], attributes.get("strides", 1))) != result.shape[2:]


def _fits(x, dtype):
    limits, x = np.iinfo(dtype), x.astype(np.float64)
    return bool(((x > limits.min - 1.0) & (x < limits.max + 1.0)).all())
