"""What schemas say only in prose: the shapes of an op's inputs, and the values of those that steer it.

A recipe gives inputs by their names in the schema. A tuple is a shape, to be filled with any values. An input that it
leaves out broadcasts to the first. "needed" lists optional inputs that must be there, and "outputs" is their count.
"""

import math

import numpy as np

RECIPES = {}
_IMAGES = "Conv ConvInteger QLinearConv ConvTranspose MaxPool AveragePool LpPool GlobalAveragePool GlobalMaxPool"
_NORMS = "GlobalLpPool InstanceNormalization GroupNormalization BatchNormalization"
_PLANAR = "DepthToSpace SpaceToDepth LRN RoiAlign DeformConv MeanVarianceNormalization MaxUnpool"
RANKS = {
    **dict.fromkeys(f"{_IMAGES} {_NORMS}".split(), (3, 4, 4, 4, 5)),
    **dict.fromkeys(_PLANAR.split(), (4,)),
    **dict.fromkeys(("LSTM", "GRU", "RNN", "Col2Im", "NonMaxSuppression", "STFT", "AffineGrid"), (3,)),
    **dict.fromkeys(("Attention", "RotaryEmbedding", "DFT"), (3, 4)),
    **dict.fromkeys(("Gemm", "EyeLike"), (2,)),
    "GridSample": (4, 4, 5),
    "Resize": (2, 3, 4, 4, 4),
}


def recipe(*op_types):
    def register(function):
        RECIPES.update(dict.fromkeys(op_types, function))
        return function

    return register


def shape_into(d, shape):
    kept = shape[d.random.randint(0, len(shape)) :] if d.chance() else shape
    return tuple(size if d.chance(0.75) else 1 for size in kept)


def _indices(d, size, shape):
    return d.generator().integers(-size, size, shape)


def _scales(d, shape=()):
    return d.generator().choice([0.02, 0.25, 0.5, 3.0], shape)


@recipe("Conv", "ConvInteger", "QLinearConv", "ConvTranspose", "DeformConv")
def convolution(d):
    groups, channels = d.attributes.get("group", 1), d.x.shape[1]
    kernel, filters = d.attributes.get("kernel_shape") or d.ints(1, 3, d.x.ndim - 2), groups * d.pick(1, 2, 8)
    pair = (channels, filters // groups) if d.schema.name == "ConvTranspose" else (filters, channels // groups)
    given = {"W": (*pair, *kernel), "w": (*pair, *kernel), "B": (filters,)}
    if d.schema.name == "DeformConv":
        for name in ("pads", "strides", "dilations"):
            d.attributes.pop(name, None)
        taps = d.attributes.get("offset_group", 1) * math.prod(kernel)
        sides = [size - each + 1 for size, each in zip(d.x.shape[2:], kernel, strict=True)]
        given |= {"offset": d.values((len(d.x), 2 * taps, *sides), float, "tame"), "mask": (len(d.x), taps, *sides)}
    return given | {f"{x}_scale": _scales(d) for x in "xwy"} | {f"{x}_zero_point": () for x in "xwy"}


@recipe("MatMul", "MatMulInteger", "QLinearMatMul")
def matmul(d):
    b = (d.x.shape[-1],) if d.chance(0.15) else (*shape_into(d, d.x.shape[:-2]), d.x.shape[-1], d.pick(1, 3, 8))
    return {"B": b, "b": b} | {f"{x}_scale": _scales(d) for x in "aby"} | {f"{x}_zero_point": () for x in "aby"}


@recipe("Gemm")
def gemm(d):
    (rows, depth), columns = d.x.shape[:: -1 if d.attributes.get("transA") else 1], d.pick(1, 3, 8)
    return {"B": (depth, columns)[:: -1 if d.attributes.get("transB") else 1], "C": shape_into(d, (rows, columns))}


@recipe("Einsum")
def einsum(d):
    first, *others = d.attributes["equation"].partition("->")[0].split(",")
    sizes = dict(zip(first, d.x.shape, strict=True))
    return {"Inputs": [d.x, *(tuple(sizes.setdefault(x, d.pick(1, 2, 5)) for x in term) for term in others)]}


@recipe("Attention")
def attention(d):
    batch, queries, keys, past = len(d.x), d.x.shape[-2], d.pick(1, 3, 6), d.pick(0, 0, 2)
    heads = d.attributes.setdefault("q_num_heads", 2) if d.x.ndim == 3 else d.x.shape[1]
    key_heads, width = d.pick(1, heads), d.x.shape[-1] // (heads if d.x.ndim == 3 else 1)
    d.attributes |= {"q_num_heads": heads, "kv_num_heads": key_heads}
    shape = (batch, keys, key_heads * width) if d.x.ndim == 3 else (batch, key_heads, keys, width)
    if d.x.ndim == 4:
        del d.attributes["q_num_heads"], d.attributes["kv_num_heads"]
    d.types["U"], d.types["T2"] = d.pick(np.dtype(bool), d.x.dtype), d.x.dtype
    cache = (batch, key_heads, past, width) if past else None
    return {"K": shape, "V": shape, "attn_mask": (*shape_into(d, (batch, heads)), queries, past + keys)} | {
        "past_key": cache,
        "past_value": cache,
        "needed": ("past_key", "past_value"),
        "outputs": d.pick(3, 4) if past else 1,
    }


@recipe("RotaryEmbedding")
def rotary_embedding(d):
    width = d.x.shape[-1] // (d.attributes.setdefault("num_heads", 1) if d.x.ndim == 3 else 1)
    if not width or width % 2:
        raise ValueError("it turns pairs")
    tokens, half = (len(d.x), d.x.shape[-2]), (d.attributes.get("rotary_embedding_dim") or width) // 2
    positions = d.generator().integers(0, 9, tokens) if d.chance() else None
    table = (*tokens, half) if positions is None else (9, half)
    return {"cos_cache": table, "sin_cache": table, "position_ids": positions, "needed": ("position_ids",)}


@recipe("LSTM", "GRU", "RNN")
def recurrent(d):
    (steps, batch, features), hidden = d.x.shape, d.attributes.setdefault("hidden_size", 4)
    ways = 1 + (d.attributes.get("direction") == "bidirectional")
    gates, state = hidden * {"LSTM": 4, "GRU": 3, "RNN": 1}[d.schema.name], (ways, batch, hidden)
    shapes = {"W": (ways, gates, features), "R": (ways, gates, hidden), "B": (ways, 2 * gates), "P": (ways, 3 * hidden)}
    given = {name: d.values(shape, float, "tame") for name, shape in shapes.items()}
    outputs = d.random.randint(1, d.schema.max_output)
    return given | {
        "sequence_lens": d.ints(0, steps, batch),
        "initial_h": state,
        "initial_c": state,
        "outputs": outputs,
    }


@recipe("BatchNormalization", "InstanceNormalization", "GroupNormalization")
def channel_norm(d):
    given = dict.fromkeys(("scale", "B", "bias", "input_mean"), d.x.shape[1:2])
    d.types |= dict.fromkeys(("T1", "T2"), d.x.dtype)
    return given | {"input_var": np.abs(d.values(d.x.shape[1:2], d.x.dtype)), "outputs": 1}


@recipe("LayerNormalization", "RMSNormalization")
def layer_norm(d):
    return dict.fromkeys(("Scale", "scale", "B"), d.x.shape[d.attributes.get("axis", -1) :])


@recipe("QuantizeLinear", "DequantizeLinear")
def quantization(d):
    shape, axis = (), d.attributes.get("axis", 1)
    if block := d.attributes.get("block_size"):
        shape = list(d.x.shape)
        shape[axis] = -(-shape[axis] // block)
    elif d.chance():
        shape = [d.x.shape[axis]]
    return dict.fromkeys(("y_scale", "x_scale"), _scales(d, shape)) | {f"{x}_zero_point": (*shape,) for x in "xy"}


@recipe("Resize")
def resize(d):
    axes = d.attributes.get("axes", range(d.x.ndim))
    is_free = [axis % d.x.ndim >= d.x.ndim - 2 or d.chance(0.1) for axis in axes]
    scales = [d.pick(0.4, 0.5, 1, 1.5, 2, 3) if free else 1 for free in is_free]
    sizes = [d.pick(1, 2, 5, 9) if free else d.x.shape[axis] for axis, free in zip(axes, is_free, strict=True)]
    region = [d.pick(*ends) if free else ends[0] for ends in ((0, 0.3, -0.2), (1, 0.6, 1.3)) for free in is_free]
    crops = d.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    d.types["T2"] = np.dtype(np.float32)
    target = {"scales": scales, "sizes": None} if d.chance() else {"scales": None, "sizes": sizes}
    return target | {"roi": region if crops else None, "needed": ("roi", "scales", "sizes")}


@recipe("GridSample")
def grid_sample(d):
    d.types["T2"] = d.x.dtype
    return {"grid": d.values((len(d.x), *d.ints(1, 4, d.x.ndim - 2), d.x.ndim - 2), float, "tame")}


@recipe("RoiAlign")
def roi_align(d):
    count = d.pick(0, 1, 3)
    corners = np.sort(d.generator().uniform(-1, 9, (count, 2, 2)), axis=1).reshape(count, 4)
    return {"rois": corners, "batch_indices": d.ints(0, len(d.x) - 1, count)}


@recipe("NonMaxSuppression")
def suppression(d):
    boxes = d.generator().uniform(0, 4, (*d.x.shape[:2], 4))
    return {"boxes": boxes, "scores": d.values((len(boxes), 2, boxes.shape[1]), float, "tame")} | {
        "max_output_boxes_per_class": [d.pick(0, 2, 2**40)],
        "iou_threshold": [d.pick(0, 0.2, 0.5, 1)],
        "score_threshold": [d.pick(0, -1)],
    }


@recipe("Col2Im")
def columns_to_image(d):
    image, block = d.ints(3, 6, 2), d.ints(1, 3, 2)
    pads, strides, dilations = (d.attributes.get(*x) for x in (("pads", [0] * 4), ("strides", 1), ("dilations", 1)))
    counts = (np.add(image, pads[:2]) + pads[2:] - np.multiply(dilations, np.subtract(block, 1)) - 1) // strides + 1
    shape = (2, 2 * math.prod(block), int(np.maximum(counts, 0).prod()) or -1)
    return {"input": shape, "image_shape": image, "block_shape": block}


@recipe("MaxUnpool")
def unpool(d):
    places = d.generator().permutation(d.x.size).reshape(d.x.shape)
    d.attributes.pop("pads", None)
    return {"I": places, "output_shape": None}


@recipe("Slice")
def slice_(d):
    axes = d.axes()
    starts, ends = ([d.pick(*range(-9, 10), 2**63 - 1, -(2**63)) for _ in axes] for _ in range(2))
    d.types["Tind"] = np.dtype(np.int64)
    return {"starts": starts, "ends": ends, "axes": axes, "steps": [d.pick(1, 1, 2, -1, -3, 2**40) for _ in axes]}


@recipe("Pad")
def pad(d):
    axes = d.axes() if d.chance() else None
    pads = d.ints(-1, 3, 2 * (d.x.ndim if axes is None else len(axes)))
    return {"pads": pads, "constant_value": (), "axes": axes, "needed": ("axes",)}


@recipe("Split")
def split(d):
    if "num_outputs" in d.attributes:
        return {"split": None, "outputs": d.attributes["num_outputs"]}
    size = d.x.shape[d.attributes.get("axis", 0)]
    return {"split": np.diff([0, *sorted(d.ints(0, size, 2)), size]), "needed": ("split",), "outputs": 3}


@recipe("Concat")
def concat(d):
    axis = d.attributes["axis"] % d.x.ndim
    return {"inputs": [d.x, *((*d.x.shape[:axis], size, *d.x.shape[axis + 1 :]) for size in d.ints(0, 3, 2))]}


@recipe("Reshape")
def reshape(d):
    sizes = d.random.sample(d.x.shape, d.x.ndim)
    return {"shape": [*(d.pick(size, size, 0) for size in sizes[1:]), d.pick(-1, *sizes[:1])]}


@recipe("GatherElements", "ScatterElements")
def elements(d):
    axis = d.attributes.get("axis", 0)
    indices = np.argsort(d.generator().random(d.x.shape), axis) - d.x.shape[axis] * d.chance()
    if d.attributes.get("reduction", "none") != "none":  # Otherwise the winner among equal indices is not defined.
        indices //= 2
    indices = indices[tuple(slice(d.random.randint(1, 8)) for _ in d.x.shape)]
    return {"indices": indices, "updates": indices.shape}


@recipe("GatherND", "ScatterND")
def tuples(d):
    shared = d.attributes.get("batch_dims", 0)
    depth, count = d.random.randint(1, d.x.ndim - shared), d.pick(1, 3) if d.attributes.keys() - {"reduction"} else 1
    count = 4 if d.attributes.get("reduction", "none") != "none" else count
    columns = [_indices(d, size, (*d.x.shape[:shared], count)) for size in d.x.shape[shared : shared + depth]]
    return {"indices": np.stack(columns, -1), "updates": (count, *d.x.shape[depth:])}


@recipe("Range")
def range_(d):
    return {"start": d.pick(0, -3, 2.5, 1000), "limit": d.pick(0, 7, -6, 1003.5), "delta": d.pick(1, 2, -1, 1.3, -3)}


@recipe("Div", "Mod")
def division(d):
    divisor = d.values(shape_into(d, d.x.shape), d.x.dtype)
    if d.x.dtype.kind in "iu":  # A processor traps on these, the second for the least integer.
        divisor = np.where((divisor == 0) | (divisor == -1), d.x.dtype.type(3), divisor)
    return {"B": divisor}


@recipe("DFT")
def dft(d):
    parts = d.pick(1, 2) if not d.attributes.get("onesided") else 1 + d.attributes.get("inverse", 0)
    signal = d.values((*(size + 2 for size in d.x.shape[:-1]), parts), float, "tame")
    return {"input": signal, "dft_length": d.pick(3, 4, 8), "axis": d.pick(1, -2)}


@recipe("STFT")
def stft(d):
    length = d.pick(2, 4, 5)
    given = {"signal": d.values((2, 11, 1), float, "tame"), "window": d.values((length,), float, "tame")}
    return given | {"frame_step": d.pick(1, 3), "frame_length": length, "needed": ("frame_length",)}


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
RECIPES |= {f"Reduce{kind}": lambda d: {"axes": d.axes() if d.chance(0.9) else []} for kind in _REDUCTIONS}
RECIPES |= {
    "AffineGrid": lambda d: {"theta": (2, 2, 3), "size": [2, 1, *d.ints(1, 4, 2)]},
    "CenterCropPad": lambda d: {"shape": d.ints(1, 7, len(d.attributes.get("axes", d.x.shape)))},
    "Clip": lambda _: {"min": (), "max": ()},
    "Compress": lambda d: {"condition": (d.random.randint(0, d.x.shape[d.attributes.get("axis", 0)]),)},
    "ConstantOfShape": lambda d: {"input": d.ints(0, 4, d.pick(0, 1, 3))},
    "CumSum": lambda d: {"axis": d.axes()[0]},
    "Det": lambda d: {"X": d.values((*d.x.shape[:-1], *[d.pick(1, 2, 3)] * 2), float, "tame")},
    "Dropout": lambda _: {"ratio": 0.5, "training_mode": False},
    "Expand": lambda d: {"shape": [*d.ints(0, 2, d.pick(0, 1)), *(d.pick(1, x if x != 1 else 3) for x in d.x.shape)]},
    "Gather": lambda d: {"indices": _indices(d, d.x.shape[d.attributes.get("axis", 0)], d.ints(0, 3, d.pick(0, 1, 2)))},
    "OneHot": lambda d: {"depth": d.pick(1, 4, 12), "values": (2,)},
    "ReverseSequence": lambda d: {"sequence_lens": d.ints(0, 3, d.x.shape[d.attributes.get("batch_axis", 1)])},
    "Squeeze": lambda d: {"axes": [axis for axis in d.axes() if d.x.shape[axis] == 1]},
    "Tile": lambda d: {"repeats": d.ints(0, 2, d.x.ndim)},
    "TopK": lambda d: {"K": [d.random.randint(0, d.x.shape[d.attributes.get("axis", -1)])]},
    "Trilu": lambda d: {"k": d.pick(*range(-4, 5), 2**40, -(2**40))},
    "Unsqueeze": lambda d: {"axes": d.axes(d.x.ndim + 2)[:2]},
}
