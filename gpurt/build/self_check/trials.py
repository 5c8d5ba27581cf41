"""The self-check's models. They are small and awkward, and few, because every kernel in them has to be compiled."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import onnx
import onnx.parser

from gpurt.device import Device
from gpurt.kernels_cuda.launch.site import Target
from gpurt.runtime.executors import Executor

# A batch repeats this many items, so NumPy's share stays small however large the GPU is. No tile is a multiple of it.
_ITEMS = 13
_REPEATS = 3  # At both ends of the sizes. The first call at a size may take another route than later ones.
_TOLERANCES = {"fp32": 2e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 6e-2}  # Of the largest output.


@dataclass(frozen=True, eq=False)
class Trial:
    """A model from `x` to `y`, whose items along the first axis do not depend on each other."""

    title: str
    family: str  # The folder of kernels_cuda that is at fault if it fails with no fast path.
    precision: str
    item: tuple[int, ...]  # The shape of `x`, less its first axis.
    nodes: str  # In ONNX's text syntax.
    constants: Mapping[str, tuple[int, ...] | np.ndarray] = field(default_factory=dict)  # A shape is of random weights.
    filling: float = 4  # The items for each multiprocessor that give it more than one block of the largest tile.

    @property
    def name(self) -> str:
        return f"{self.title} in {self.precision}"

    def suits(self, gpu: Device | Target) -> bool:
        return self.precision in ("fp32", "fp16") or gpu.capability >= (8, 0)

    @functools.cached_property
    def inputs(self) -> list[np.ndarray]:
        return [np.random.default_rng(0).standard_normal((_ITEMS, *self.item), np.float32)]

    @functools.cached_property
    def model(self) -> bytes:
        header = f'<ir_version: 11, opset_import: ["": 23]> trial (float[n, {", ".join(map(str, self.item))}] x)'
        model, random = onnx.parser.parse_model(f"{header} => (float[] y) {{ {self.nodes} }}"), np.random.default_rng(1)
        for name, given in self.constants.items():
            if isinstance(given, tuple):  # Scaled so that a layer's results are about as large as its input.
                terms = given[0] if len(given) == 2 else math.prod(given[1:])
                given = random.standard_normal(given, np.float32) / np.float32(terms**0.5)
            model.graph.initializer.append(onnx.numpy_helper.from_array(given, name))
        return model.SerializeToString()

    def batches(self, multiprocessors: int) -> Iterator[int]:
        """From one item to a full GPU, in steps that leave out no tile's range of sizes."""
        batch, fullest = 1, math.ceil(self.filling * multiprocessors) + 1
        yield from [batch] * _REPEATS
        while (batch := 2 * batch + 1) < fullest:
            yield batch
        yield from [fullest] * _REPEATS

    def find_fault(self, executor: Executor, results: Sequence[np.ndarray], multiprocessors: int) -> str | None:
        """`results` are NumPy's, for `inputs`."""
        (x,), (y,) = self.inputs, results
        largest = np.abs(y).max()
        for call, batch in enumerate(self.batches(multiprocessors)):
            items = (np.arange(batch) + call) % _ITEMS  # So that what the last call left in memory is wrong.
            (found,), difference = executor.run([x[items]]), y[items]
            difference -= found
            if not (error := np.abs(difference, out=difference).max() / largest) <= _TOLERANCES[self.precision]:
                return f"was wrong by {error:.2g} of its largest output, at a batch of {batch}"
        return None


def _ints(*numbers: int) -> np.ndarray:
    return np.array(numbers, np.int64)


def _products(precision: str) -> Trial:
    """A shallow and wide product, then one deep enough for split-K."""
    nodes = "a = MatMul(x, w) b = Add(a, bias) c = Relu(b) y = MatMul(c, v)"
    return Trial(
        "matrix products", "gemm", precision, (72,), nodes, {"w": (72, 1096), "bias": (1096,), "v": (1096, 264)}, 72
    )


def _product(precision: str) -> Trial:
    return Trial("odd matrix product", "gemm", precision, (123,), "y = MatMul(x, w)", {"w": (123, 37)}, 264)


def _convolution(precision: str, filling: int) -> Trial:
    """Deep enough for split-K. Its tiles straddle rows and images."""
    nodes = "a = Conv<pads = [1, 1, 1, 1]>(x, w, bias) b = Add(a, x) y = Relu(b)"
    return Trial("convolution", "conv", precision, (128, 7, 9), nodes, {"w": (128, 128, 3, 3), "bias": (128,)}, filling)


def _attention(title: str, precision: str, length: int) -> Trial:
    nodes = """
        q, k, v = Split<axis = 2, num_outputs = 3>(x)
        y = Attention<q_num_heads = 2, kv_num_heads = 2>(q, k, v, mask)"""
    return Trial(title, "attention", precision, (length, 384), nodes, {"mask": np.tri(length, k=9, dtype=bool)}, 1)


# A trial uses only its own family's kernels and those of the families before it, so the first to fail is at fault.
TRIALS = (
    Trial("arithmetic", "elementwise", "fp32", (5, 67), "a = Tanh(x) y = Mul(a, w)", {"w": (67,)}),
    Trial(
        "padding, gathering and scattering",
        "movement",
        "fp32",
        (5, 67),
        """
        a = Pad<mode = "reflect">(x, pads) b = Gather<axis = 2>(a, picks) c = Transpose<perm = [1, 0, 2]>(b)
        d = Gather(c, rows) e = ScatterND(c, places, d) y = Transpose<perm = [1, 0, 2]>(e)""",
        {
            "pads": _ints(0, 1, 2, 0, 2, 3),
            "picks": _ints(71, 0, -3, 5, 5),
            "rows": _ints(0, 7),
            "places": _ints(4, 2)[:, None],
        },
    ),
    Trial(
        "rows' statistics",
        "reduce",
        "fp32",
        (3, 333),
        """
        a = LayerNormalization(x, scale) b = Softmax(a) c = CumSum(b, axis) d = ReduceMean(c, axes)
        e, places = TopK(x, k) y = Add(e, d)""",
        {"scale": (333,), "axis": np.array(2), "axes": _ints(2), "k": _ints(5)},
    ),
    Trial(
        "sum and norm",
        "reduce",
        "fp16",
        (7, 264),
        "a = Add(x, positions) y = LayerNormalization(a, scale, bias)",
        {"positions": (7, 264), "scale": (264,), "bias": (264,)},
    ),
    Trial(
        "pooling and resizing",
        "image",
        "fp32",
        (12, 11, 14),
        """
        a = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)
        y = Resize<mode = "linear">(a, , scales)""",
        {"scales": np.array([1, 1, 2, 1.5], np.float32)},
    ),
    Trial(
        "finding and suppressing boxes",
        "selection",
        "fp32",
        (7, 300),
        """
        a, scores = Split<axis = 1>(x, parts) boxes = Transpose<perm = [0, 2, 1]>(a)
        kept = NonMaxSuppression(boxes, scores, most, overlap) found = GatherND(scores, kept)
        flags = Greater(found, overlap) b = Compress<axis = 0>(kept, flags) c = Compress<axis = 0>(found, flags)
        d = Neg(scores) y = ScatterND(d, b, c)""",
        {"parts": _ints(4, 3), "most": _ints(290), "overlap": np.array([0.5], np.float32)},
        1,
    ),
    Trial(
        "spectra", "spectra", "fp32", (3, 60, 2), "a = DFT(x) y = DFT<inverse = 1>(a, odd)", {"odd": np.array(67)}, 1
    ),
    _product("fp32"),
    _product("tf32"),
    _product("bf16"),
    Trial(
        "integer product",
        "gemm",
        "fp32",
        (200,),
        "a = QuantizeLinear(x, scale, zero) b = MatMulInteger(a, w) y = Cast<to = 1>(b)",
        {
            "scale": np.array(1 / 32, np.float32),
            "zero": np.array(0, np.int8),
            "w": np.random.default_rng(2).integers(-127, 128, (200, 72), np.int8),
        },
        264,
    ),
    _products("fp16"),
    Trial(
        "batched product", "gemm", "fp16", (70, 88), "a = Transpose<perm = [0, 2, 1]>(x) y = MatMul(x, a)", filling=2
    ),
    Trial("large product", "gemm", "fp16", (1544,), "y = MatMul(x, w)", {"w": (1544, 760)}, 48),
    Trial(
        "norm between products",
        "gemm",
        "fp16",
        (72,),
        "a = MatMul(x, w) b = LayerNormalization(a, scale, bias) c = MatMul(b, v) y = Add(c, b)",
        {"w": (72, 136), "scale": (136,), "bias": (136,), "v": (136, 136)},
        48,
    ),
    Trial(
        "packed weights",
        "gemm",
        "fp16",
        (320,),
        "w = DequantizeLinear<axis = 0, block_size = 32>(levels, scales) y = MatMul(x, w)",
        {"levels": (np.arange(320 * 37).reshape(320, 37) * 7 % 13 - 6).astype(ml_dtypes.int4), "scales": (10, 37)},
        0.25,
    ),
    _attention("attention", "fp32", 75),
    _attention("attention", "fp16", 75),
    _attention("long attention", "fp16", 203),
    Trial(
        "attention over a cache",
        "attention",
        "fp16",
        (4, 150, 32),
        """
        q, rest = Split<axis = 2>(x, parts) k, v = Split<axis = 1, num_outputs = 2>(rest)
        new_k, new_v = Split<axis = 1, num_outputs = 2>(q)
        keys = Concat<axis = 2>(k, new_k) values = Concat<axis = 2>(v, new_v) y = Attention(q, keys, values)""",
        {"parts": _ints(1, 149)},
        1,
    ),
    Trial(
        "LSTM",
        "recurrent",
        "fp32",
        (5, 24),
        """
        a = Transpose<perm = [1, 0, 2]>(x) b = LSTM<hidden_size = 20>(a, w, r)
        y = Transpose<perm = [2, 1, 0, 3]>(b)""",
        {"w": (1, 80, 24), "r": (1, 80, 20)},
    ),
    _convolution("fp32", 7),
    _convolution("fp16", 3),
    Trial(
        "strided and transposed convolutions",
        "conv",
        "fp16",
        (40, 13, 10),
        "a = Conv<pads = [1, 0, 1, 2], strides = [2, 2]>(x, w) y = ConvTranspose<strides = [2, 2]>(a, v)",
        {"w": (256, 40, 3, 3), "v": (256, 12, 2, 2)},
        4,
    ),
    Trial(
        "depthwise convolution",
        "conv",
        "fp32",
        (36, 14, 11),
        "y = Conv<group = 36, pads = [2, 2, 2, 2], strides = [1, 2]>(x, w)",
        {"w": (36, 1, 5, 5)},
    ),
    Trial(
        "two stems side by side",
        "conv",
        "fp16",
        (3, 21, 26),
        """
        a = Conv<pads = [2, 2, 2, 2], strides = [2, 2]>(x, w) b = Conv<pads = [2, 2, 2, 2], strides = [2, 2]>(x, v)
        y = Concat<axis = 1>(a, b)""",
        {"w": (24, 3, 5, 5), "v": (24, 3, 5, 5)},
        2,
    ),
    Trial(
        "inverted residual",
        "conv",
        "fp16",
        (24, 15, 19),
        """
        a = Conv(x, widen) b = Relu(a) c = Conv<group = 144, pads = [1, 1, 1, 1]>(b, filter) d = Relu(c)
        e = Conv(d, narrow) y = Add(e, x)""",
        {"widen": (144, 24, 1, 1), "filter": (144, 1, 3, 3), "narrow": (24, 144, 1, 1)},
        2,
    ),
    Trial(
        "squeeze-and-excite",
        "conv",
        "fp16",
        (40, 5, 7),
        """
        a = Conv(x, widen) b = Conv<group = 72, pads = [1, 1, 1, 1]>(a, filter) c = GlobalAveragePool(b)
        d = Conv(c, w) e = Relu(d) f = Conv(e, v) g = HardSigmoid(f) h = Mul(b, g) y = Conv(h, narrow)""",
        {
            "widen": (72, 40, 1, 1),
            "filter": (72, 1, 3, 3),
            "w": (10, 72, 1, 1),
            "v": (72, 10, 1, 1),
            "narrow": (8, 72, 1, 1),
        },
    ),
)
