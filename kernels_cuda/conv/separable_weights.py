"""The weights and activations of a separable block, as separable.cu reads them: one piece for each slice."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpurt.graph.facts import FLOAT32, Operation
from gpurt.kernels_cuda.elementwise.formula import ACCUMULATOR, Formula
from gpurt.plan.tensors import Tensor

SLICE = 32  # The inner channels that a block of threads holds at once.
STEP = 16  # The depth of one product on tensor cores.
_ACTIVATION = """\
struct {name} {{
  static constexpr int operands = {count};
  static __device__ __forceinline__ float apply(float {accumulator}, const float (&mine)[operands]) {{
    {statements}
    return {result};
  }}
}};
"""


@dataclass(frozen=True)
class InnerLayer:
    """A convolution, and an activation whose operands hold a number for each channel and are not yet uploaded."""

    convolution: Operation
    activation: Formula

    def source(self, name: str) -> str:
        operands = [f"const float x{index} = mine[{index + 1}];" for index in range(len(self.activation.operands))]
        return _ACTIVATION.format(
            name=name,
            count=len(operands) + 1,
            accumulator=ACCUMULATOR,
            statements="\n    ".join([*operands, *self.activation.statements]),
            result=self.activation.result,
        )

    def operands(self) -> np.ndarray:
        """[slices, bias and then the activation's operands, channels]."""
        channels, bias = len(self.convolution.fixed(1)), self.convolution.constant(2)
        rows = [np.zeros(channels) if bias is None else bias]
        for operand in self.activation.operands:
            assert isinstance(operand, Tensor) and operand.buffer.data is not None
            rows.append(operand.buffer.data.view(operand.dtype))
        table = _padded(np.stack([row.astype(FLOAT32) for row in rows]), 1, SLICE)
        return table.reshape(len(rows), -1, SLICE).swapaxes(0, 1)


@dataclass(frozen=True)
class Layers:
    expand: InnerLayer | None
    depthwise: InnerLayer
    project: Operation

    @property
    def first(self) -> Operation:
        return (self.expand or self.depthwise).convolution

    @property
    def inputs(self) -> int:
        return self.inner_channels if self.expand is None else self.first.fixed(1).shape[1]

    @property
    def inner_channels(self) -> int:
        return self.project.fixed(1).shape[1]

    @property
    def outputs(self) -> int:
        return len(self.project.fixed(1))

    @property
    def stored_taps(self) -> int:
        """For a column of the window, which is read as whole vectors."""
        return -(-self.depthwise.convolution.fixed(1).shape[2] // 4) * 4

    @cached_property
    def _parts(self) -> dict[str, np.ndarray]:
        """Each is [slices, bytes]."""
        project = _fragments(_padded(self.project.fixed(1)[:, :, 0, 0], SLICE, SLICE))
        parts = {"project": project, "taps": self._taps(), "filter_operands": self.depthwise.operands()}
        if self.expand is not None:
            expand = _fragments(_padded(self.first.fixed(1)[:, :, 0, 0], SLICE, STEP))
            parts |= {"expand": expand.swapaxes(0, 1), "expand_operands": self.expand.operands()}
        slices = -(-self.inner_channels // SLICE)
        return {name: np.ascontiguousarray(part).view(np.uint8).reshape(slices, -1) for name, part in parts.items()}

    @property
    def offsets(self) -> dict[str, int]:
        """Where each part lies in a piece."""
        starts = np.cumsum([0, *(part.shape[1] for part in self._parts.values())]).tolist()
        return {f"{name}_at": start for name, start in zip(self._parts, starts, strict=False)}

    @property
    def piece_bytes(self) -> int:
        return sum(part.shape[1] for part in self._parts.values())

    def pieces(self) -> np.ndarray:
        return np.concatenate(list(self._parts.values()), axis=1)

    def _taps(self) -> np.ndarray:
        """[slices, columns, channels, rows] of words. A tap is in the half where its diagonal matrix has it."""
        weight = _padded(self.depthwise.convolution.fixed(1)[:, 0], SLICE, self.stored_taps, 1)
        words = weight.view(np.uint16).astype(np.uint32)
        words[1::2] <<= 16
        return words.reshape(-1, SLICE, *words.shape[1:]).transpose(0, 3, 1, 2)


def _padded(array: np.ndarray, *multiples: int) -> np.ndarray:
    return np.pad(array, [(0, -size % multiple) for size, multiple in zip(array.shape, multiples, strict=True)])


def _fragments(weight: np.ndarray) -> np.ndarray:
    """[outputs, depth] as [steps, runs of 32 outputs, pairs of strips, lanes, the 8 numbers that a lane takes].

    `mma` gives a thread two columns of each strip. In this order, four strips give it 8 neighbouring outputs.
    """
    runs, steps = len(weight) // SLICE, weight.shape[1] // STEP
    split = weight.reshape(runs, 4, 2, 2, 2, steps, 2, 4, 2)
    run, receiver, pair, strip, column, step, register, holder, half = range(split.ndim)
    ordered = split.transpose(step, run, pair, receiver, column, holder, strip, register, half)
    return ordered.reshape(steps, runs, 2, 32, 8)
