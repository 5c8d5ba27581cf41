"""Paddle's names for kinds of op, as the ONNX ops that they become."""

from collections.abc import Iterable

from gpurt import numpy_ops
from gpurt.support.notices import say_once

_POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
_RENAMED: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("feed", "fetch", "data"), ()),
    **dict.fromkeys(("conv2d", "conv3d", "depthwise_conv2d", "conv2d_fusion", "fused_conv2d_add_act"), ("Conv",)),
    **dict.fromkeys(("conv2d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose"), ("ConvTranspose",)),
    **dict.fromkeys(("matmul", "mul", "fc", "bmm", "linear", "matrix_multiply"), ("MatMul", "Attention")),
    **dict.fromkeys(("pool2d", "pool3d"), _POOLS),
    **dict.fromkeys(("nearest_interp", "linear_interp", "bilinear_interp", "bicubic_interp"), ("Resize",)),
    **dict.fromkeys(("batch_norm", "scale"), ("Mul", "Add")),
    **dict.fromkeys(("lookup_table", "embedding"), ("Gather",)),
    **{f"{name}_norm": (f"{name.title()}Normalization",) for name in ("layer", "instance", "group")},
    **{name: (f"Reduce{name.title()}",) for name in ("mean", "sum", "max", "min", "prod")},
    **{f"{name}2": (name.title(),) for name in ("flatten", "reshape", "squeeze", "transpose", "unsqueeze")},
    "multiply": ("Mul",),
    "subtract": ("Sub",),
    "divide": ("Div",),
    "maximum": ("Max",),
    "minimum": ("Min",),
    "softmax": ("Softmax", "Attention"),
    "rnn": ("LSTM", "GRU", "RNN"),
    "relu6": ("Clip",),
    "pad3d": ("Pad",),
    "grid_sampler": ("GridSample",),
    "strided_slice": ("Slice",),
    "stack": ("Concat",),
}


def onnx_ops(names: Iterable[str], option: str) -> frozenset[str]:
    """ONNX's own names are taken as they are."""
    known = {name.lower(): name for name in numpy_ops.op_names()}
    found: set[str] = set()
    for name in names:
        stem = name.removeprefix("pd_op.").rstrip("_").removesuffix("_v2")
        spelling = stem.removeprefix("elementwise_").replace("_", "")
        if name in known.values():
            found.add(name)
        elif stem in _RENAMED:
            found.update(_RENAMED[stem])
        elif spelling in known:
            found.add(known[spelling])
        else:
            say_once(f"{option} has no effect on {name!r}, which is no single op in gpurt. Name ONNX ops instead.")
    return frozenset(found)
