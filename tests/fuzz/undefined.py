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
    details = (node.op_type, attributes, x, floats, result)
    return _left_open(*details) or _misread(*details, inputs)


def _is_finite(arrays):
    return all(np.isfinite(each).all() for each in arrays)


def _largest(x):
    return np.abs(x).max(initial=0, where=np.isfinite(x))


def _can_overflow(floats):
    """Beside an infinity, that decides between it and NaN."""
    if len(floats) < 2 or _is_finite(floats):
        return False
    return float(_largest(floats[0])) * float(_largest(floats[1])) > float(np.finfo(floats[0].dtype).max)


def _left_open(op_type, attributes, x, floats, result):
    has_nan, gives_integers = any(np.isnan(each).any() for each in floats), result.dtype.kind in "iu"
    is_smooth = op_type == "Resize" and attributes.get("mode", b"nearest") != b"nearest"
    interpolates = is_smooth or op_type in ("RoiAlign", "DeformConv")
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
        case _ if op_type.startswith("Reduce") and gives_integers and _is_saturated(x, result):
            return "open: an integer reduction that overflows"
        case "Resize" if attributes.get("coordinate_transformation_mode") == b"tf_crop_and_resize" and _ends_at_edge(
            floats
        ):
            return "open: whether a crop's last pixel rounds to inside the image"
        case "Compress" if not x.size and "axis" not in attributes:
            return "open: a condition that is longer than its data"
        case _ if op_type.endswith("Normalization") and floats and _largest(x) > np.sqrt(np.finfo(np.float32).max):
            return "open: a variance that overflows"
        case "ArgMax" | "ArgMin" if not x.ndim:
            return "open: an axis of a scalar"
        case "Unique" if floats and _has_neighbours(x):
            return "open: whether two results round to one number"
        case "Range" if floats and len(result) != np.ceil((floats[1] - floats[0]) / floats[2]).clip(0):
            return "open: the precision in which a range is counted"
        case "Celu" if attributes.get("alpha") == 0:
            return "open: a division by an alpha of 0"
        case "Conv" | "ConvTranspose" if not _is_finite(floats[1:2]):
            return "open: whether a weight that is not finite counts over the padding"
        case "Conv" | "ConvTranspose" | "Gemm" | "MatMul" if _can_overflow(floats):
            return "open: whether a product overflows before it is added"
        case "TopK" if attributes.get("sorted") == 0:
            return "open: the order of an unsorted TopK"
    return None


def _misread(op_type, attributes, x, floats, result, inputs):
    is_same = attributes.get("auto_pad", b"").startswith(b"SAME")
    if op_type in _WINDOWED and 0 in result.shape[2:]:
        return "ONNX Runtime gives nothing for an input that is smaller than its window"
    if op_type.endswith("Pool") and is_same and max(attributes.get("dilations", [1])) > 1:
        return "ONNX Runtime pads a pooling as if it were not dilated"
    match op_type:
        case "ConvTranspose" if is_same and "output_shape" not in attributes and _is_short(attributes, floats, result):
            return "ONNX Runtime does not fill a ConvTranspose up to its size"
        case "LSTM" | "GRU" | "RNN" | "Attention" | "LogSoftmax" if not _is_finite([*floats, result]):
            return "ONNX Runtime clamps what is not finite"
        case "MaxPool" | "GlobalMaxPool" if floats and np.isneginf(x).any() and (result == np.finfo(x.dtype).min).any():
            return "ONNX Runtime clamps what is not finite"
        case "LSTM" | "GRU" if max(map(_largest, floats)) > 5000:
            return "ONNX Runtime's sigmoid is off by 1e-7, which a huge state magnifies"
        case "Squeeze" if len(inputs) > 1 and inputs[1] is not None and not inputs[1].size:
            return "ONNX Runtime takes an empty list of axes to Squeeze as none given"
        case "Shrink" if floats and _largest(x) > np.finfo(np.float32).max:
            return "ONNX Runtime shrinks doubles in float32"
        case "Clip" if floats and np.isinf(x).any() and (np.abs(result) == np.finfo(x.dtype).max).any():
            return "ONNX Runtime clamps what is not finite"
        case "MeanVarianceNormalization" if _is_finite(floats) and not _is_finite([result]):
            return "ONNX Runtime adds no epsilon to a deviation of 0"
        case "GroupNormalization" if x.dtype == np.float64 and _largest(x) > 20:
            return "ONNX Runtime takes the variance of large doubles in float32"
        case "DFT" if attributes.get("inverse") and attributes.get("onesided") and _has_spare_bins(x, result):
            return "ONNX Runtime does not drop the bins that a short inverse transform has no use for"
        case "Resize" if min(attributes.get("axes", [0])) < 0 and "keep_aspect_ratio_policy" in attributes:
            return "ONNX Runtime passes over a negative axis when it keeps an aspect ratio"
    return None


def _has_neighbours(x):
    values = np.unique(x[np.isfinite(x)]).astype(np.float64) / 2
    return bool((np.diff(values) <= np.finfo(x.dtype).eps * np.abs(values[1:])).any())


def _is_saturated(x, result):
    """At an end of its type that no input is at."""
    ends = {np.iinfo(result.dtype).min, np.iinfo(result.dtype).max} - {0}
    return x.size and any((result == end).any() and not (x == end).any() for end in ends)


def _ends_at_edge(floats):
    regions = [each.reshape(2, -1) for each in floats if each.ndim == 1 and each.size % 2 == 0][:1]
    return any(((starts != 0) & (ends == 1)).any() for starts, ends in regions)


def _has_spare_bins(x, result):
    sizes = [(bins, length) for bins, length in zip(x.shape[:-1], result.shape[:-1], strict=True) if bins != length]
    return not sizes or sizes[0][0] > sizes[0][1] // 2 + 1


def _is_short(attributes, floats, result):
    return tuple(np.multiply(floats[0].shape[2:], attributes.get("strides", 1))) != result.shape[2:]


def _fits(x, dtype):
    limits, x = np.iinfo(dtype), x.astype(np.float64)
    return bool(((x > limits.min - 1.0) & (x < limits.max + 1.0)).all())
