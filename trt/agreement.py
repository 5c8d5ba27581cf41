"""Checks engines against native kernels, on made-up inputs, before any answers a request."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from gpurt.backends import cuda
from gpurt.device import Device
from gpurt.graph.dims import Symbol, evaluate
from gpurt.graph.facts import FLOATS, facts
from gpurt.kernels_cuda.launch.site import Storage, Target
from gpurt.runtime.executors import GpuExecutor
from gpurt.support.errors import Error
from gpurt.trt.engines import Built, EngineMaker
from gpurt.trt.library import EngineError
from gpurt.trt.runtime import LoadedEngine

# Of an output's largest magnitude. They leave room for another order of rounding, through a whole network.
_TOLERANCES = {"fp32": 1e-3, "tf32": 2e-2, "fp16": 5e-2, "bf16": 2e-1}
_QUANTIZED_TOLERANCE = 1e-1
_SMALLEST_SCALE = 1e-2  # A probability map of noise is all but zero.
_MASK = 1e30  # Masks are left out of the scale, or they would let anything pass.
# After these, the last bit of rounding can change an element outright, so a small share may differ.
_JUMPS = {"ArgMax", "ArgMin", "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Hardmax", "Less", "LessOrEqual"}
_JUMPS |= {"QuantizeLinear", "Round", "Sign", "TopK"}
_SHARE_AFTER_JUMPS = 0.05


class Reference:
    """Native kernels' values at the edges of every subgraph. So each engine is judged alone, on realistic data."""

    def __init__(
        self, maker: EngineMaker, engines: Sequence[Built], device: Device, target: Target, storage: Storage
    ) -> None:
        self._inputs = list(maker.graph.inputs)
        edges = (value for each in engines for value in (*each.inputs.values(), *each.outputs.values()))
        self._edges = list(dict.fromkeys(edges))
        needed = maker.order[: maker.order.index(engines[-1].nodes[-1]) + 1]
        self._may_divide_by_zero = any(map(_divides_integers, needed))  # Which has no right answer.
        # It borrows only what is on the GPU already. Whatever it uploads must go when it does.
        borrowed = Storage({key: buffer for key, buffer in storage.weights.items() if buffer.uploaded is not None})
        plan = cuda.make_partial_plan(maker.graph, target, needed, self._edges, borrowed)
        self._executor = GpuExecutor(plan, device, {}, {})

    def values(self, sizes: Mapping[Symbol, int]) -> dict[ir.Value, np.ndarray]:
        try:
            found = self._run(sizes, is_positive=self._may_divide_by_zero)
            if not any(array.dtype in FLOATS and np.isnan(array).any() for array in found.values()):
                return found
        except Error:
            pass  # The model may need positive numbers.
        try:
            return self._run(sizes, is_positive=True)
        except Error as error:
            raise EngineError(f"its engine could not be checked on made-up inputs: {str(error).rstrip('.')}") from error

    def _run(self, sizes: Mapping[Symbol, int], *, is_positive: bool) -> dict[ir.Value, np.ndarray]:
        random = np.random.default_rng(0)
        inputs = []
        for known in map(facts, self._inputs):
            assert known.dtype is not None and known.shape is not None
            shape = [evaluate(size, sizes) for size in known.shape]
            if known.dtype.kind in "biu":  # 0 and 1 pass as tokens, masks and pixels alike.
                inputs.append(random.integers(int(is_positive), 2, shape).astype(known.dtype))
            else:
                inputs.append(random.uniform(0.1 if is_positive else -1, 1, shape).astype(known.dtype))
        return dict(zip(self._edges, self._executor.run(inputs), strict=True))


def check(built: Built, results: Sequence[np.ndarray], values: Mapping[ir.Value, np.ndarray]) -> None:
    """Raises an `EngineError` that names the first output that differs."""
    precision, _, quantized = built.summary.precision.partition(" ")
    tolerance = max(_TOLERANCES[precision], _QUANTIZED_TOLERANCE if quantized else 0)
    jumps = any(node.op_type in _JUMPS or _truncates(node) for node in built.nodes)
    for value, found in zip(built.outputs.values(), results, strict=True):
        wrong = count_differences(found, values[value], tolerance)
        if wrong > (_SHARE_AFTER_JUMPS * found.size if jumps else 0):
            node = value.producer()
            assert node is not None
            raise EngineError(
                f"its engine disagrees with native kernels in {wrong:,} of {found.size:,} elements "
                f"from {node.op_type} node {node.name!r}"
            )


def count_differences(found: np.ndarray, expected: np.ndarray, tolerance: float) -> int:
    """Where native kernels give no finite number, any answer passes."""
    if expected.dtype not in FLOATS:
        return int(np.count_nonzero(found != expected))
    with np.errstate(all="ignore"):
        found, expected = found.astype(np.float32), expected.astype(np.float32)
        magnitudes = np.abs(expected)
        scale = magnitudes.max(initial=_SMALLEST_SCALE, where=magnitudes < _MASK)
        is_close = np.abs(found - expected) <= tolerance * np.maximum(magnitudes, scale)
    return int(np.count_nonzero(~is_close & np.isfinite(expected)))


def _divides_integers(node: ir.Node) -> bool:
    if node.op_type not in ("Div", "Mod") or (divisor := node.inputs[1]) is None:
        return False
    return divisor.const_value is None and facts(divisor).content is None and facts(divisor).dtype not in FLOATS


def _truncates(node: ir.Node) -> bool:
    types = [facts(value).dtype for value in (*node.inputs, *node.outputs) if value is not None]
    return node.op_type == "Cast" and types[0] in FLOATS and types[1] not in FLOATS


def run_engine(
    built: Built,
    engine: LoadedEngine,
    device: Device,
    sizes: Mapping[Symbol, int],
    values: Mapping[ir.Value, np.ndarray],
) -> list[np.ndarray]:
    inputs = [values[value] for value in built.inputs.values()]
    # The opposite bits, so that an output which the engine never writes cannot pass.
    outputs = [
        (~values[value].reshape(-1).view(np.uint8)).view(values[value].dtype).reshape(values[value].shape)
        for value in built.outputs.values()
    ]
    arrays = [*inputs, *outputs]
    elements = [
        [evaluate(dim, sizes) for dim in np.asarray(facts(value).content).ravel()]
        for value in built.size_inputs.values()
    ]
    with device.activate():
        stream = device.new_stream()
        blocks = [device.allocate(nbytes) for nbytes in (*(array.nbytes for array in arrays), engine.scratch_bytes)]
        for block, array in zip(blocks, arrays, strict=False):
            device.upload(block.address, array.ctypes.data, array.nbytes, stream.handle)
        shapes = [*(array.shape for array in arrays), (engine.scratch_bytes,)]
        engine.bind([block.address for block in blocks], shapes, elements).enqueue(stream.handle)
        for block, array in zip(blocks[len(inputs) :], outputs, strict=False):
            device.download(array.ctypes.data, block.address, array.nbytes, stream.handle)
        device.synchronize(stream.handle)
    return outputs
