"""Calls of gpurt.ops, each beside its twin in PyTorch. With PyTorch installed, this records what the twins give:

python -m tests.tracing.calls
"""

import zlib
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).with_name("pytorch.npz")
CALLS = {}


def call(name, shapes, *arguments, op=None, twin=None, **named):
    """An entry of `shapes` may also be an array. The twin is the same call on torch.nn.functional by default."""
    CALLS[name] = (op or name.partition("-")[0], shapes, arguments, named, twin)


def inputs(name):
    random = np.random.default_rng(zlib.crc32(name.encode()))
    return [
        each if isinstance(each, np.ndarray) else random.standard_normal(each, np.float32) for each in CALLS[name][1]
    ]


def flattened(result):
    return [leaf for each in result for leaf in flattened(each)] if isinstance(result, tuple) else [result]


def _recurrent(kind, directions, batch_first=False, lengths=None):
    def twin(torch, x, *parameters):
        hidden = parameters[1].shape[-1]
        layer = getattr(torch.nn, kind)(x.shape[-1], hidden, batch_first=batch_first, bidirectional=directions == 2)
        for name, parameter in zip(("weight_ih", "weight_hh", "bias_ih", "bias_hh"), parameters, strict=False):
            for suffix, part in zip(("", "_reverse"), parameter if directions == 2 else [parameter], strict=False):
                getattr(layer, f"{name}_l0{suffix}").copy_(part)
        if lengths is None:
            return layer(x, *parameters[4:])
        output, state = layer(torch.nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return torch.nn.utils.rnn.pad_packed_sequence(output)[0], state

    return twin


def _attention(**options):
    return lambda torch, *arrays: torch.nn.functional.scaled_dot_product_attention(*arrays, **options)


def _nms(_, boxes, scores):
    from torchvision.ops import nms

    return nms(boxes, scores, 0.3)


IMAGE = (2, 4, 7, 9)
for _name in (
    "relu",
    "relu6",
    "elu",
    "gelu",
    "sigmoid",
    "silu",
    "tanh",
    "hardsigmoid",
    "hardswish",
    "softplus",
    "mish",
):
    call(_name, [np.linspace(-9, 9, 15, dtype=np.float32)])
call("leaky_relu", [(5,)], 0.2)
call("gelu-tanh", [(9,)], approximate="tanh")
call("softmax", [(3, 5)], dim=0)
call("log_softmax", [(3, 5)], dim=-1)
call("matmul", [(2, 3, 5), (5, 4)], twin=lambda _, a, b: a @ b)
call("linear", [(2, 3, 8), (6, 8), (6,)])
call("conv2d", [IMAGE, (5, 4, 3, 2), (5,)], (2, 1), (1, 0), 2)
call("conv2d-same-groups", [IMAGE, (6, 2, 2, 3)], padding="same", groups=2)
call("conv2d-depthwise", [IMAGE, (4, 1, 3, 3), (4,)], groups=4)
call("conv2d-pointwise", [IMAGE, (3, 4, 1, 1)])
call("conv_transpose2d", [(1, 4, 3, 4), (4, 3, 3, 3), (6,)], 2, 1, (1, 0), 2)
call("max_pool2d", [IMAGE], 3, 2, 1, ceil_mode=True)
call("avg_pool2d", [IMAGE], (2, 3), padding=1)
call("avg_pool2d-exclusive", [IMAGE], 3, 2, 1, True, False)
call("adaptive_avg_pool2d", [IMAGE], (1, 2))
call("interpolate", [(1, 2, 7, 9)], (10, 4))
call("interpolate-exact", [(1, 2, 4, 6)], (6, 4), mode="nearest-exact")
call("interpolate-bilinear", [(1, 2, 4, 5)], scale_factor=1.5, mode="bilinear")
call("interpolate-one-row", [(1, 2, 4, 5)], (1, 3), mode="bilinear")
call("interpolate-bicubic", [(1, 2, 4, 5)], 7, mode="bicubic", align_corners=True)
call("layer_norm", [(3, 2, 6)], (2, 6))
call("batch_norm", [(2, 3, 4), (3,), np.float32([0.5, 1, 2]), (3,), (3,)], eps=0.1)
call("embedding", [np.array([[0, 3], [2, 3]]), (4, 5)])
call("attention", [(1, 2, 3, 8), (1, 2, 5, 8), (1, 2, 5, 8), np.tri(3, 5, 1, bool)], twin=_attention())
call("attention-causal", [(2, 4, 8)] * 3, is_causal=True, scale=0.5, twin=_attention(is_causal=True, scale=0.5))
call("topk", [(6, 3)], 2, dim=0, largest=False, twin=lambda _, x: tuple(x.topk(2, 0, largest=False)))
call("lstm", [(5, 2, 3), (2, 16, 3), (2, 16, 4), (2, 16), (2, 16)], batch_first=True, twin=_recurrent("LSTM", 2, True))
call(
    "lstm-lengths",
    [(4, 2, 3), (16, 3), (16, 4), (16,), (16,)],
    lengths=[2, 4],
    twin=_recurrent("LSTM", 1, lengths=[2, 4]),
)
call("gru", [(5, 2, 3), (12, 3), (12, 4), (12,), (12,), (1, 2, 4)], twin=_recurrent("GRU", 1))
_CORNERS = np.random.default_rng(0).uniform(0, 10, (30, 2)).astype(np.float32)
call("nms", [np.hstack([_CORNERS, _CORNERS + 4]), (30,)], 0.3, twin=_nms)


def record():
    import torch

    results = {}
    for name, (op, _, arguments, named, twin) in CALLS.items():
        arrays = list(map(torch.from_numpy, inputs(name)))
        with torch.no_grad():
            result = twin(torch, *arrays) if twin else getattr(torch.nn.functional, op)(*arrays, *arguments, **named)
        results |= {f"{name}:{index}": each.numpy() for index, each in enumerate(flattened(result))}
    np.savez_compressed(RECORDED, **results)


if __name__ == "__main__":
    record()
