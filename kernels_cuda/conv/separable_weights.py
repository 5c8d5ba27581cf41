"""The weights and activations of a separable block, as separable.cu reads them: packed slice by slice."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpurt.graph.facts import FLOAT32, Operation
from gpurt.kernels_cuda.elementwise.formula import ACCUMULATOR, Formula
from gpurt.plan.tensors import Tensor

SLICE = 32  # The inner channels that a block of threads holds at once.
MMA_K = 16  # Of a 16-bit mma.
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
        parts = {"project": project, "taps": self._taps(), "depthwise_operands": self.depthwise.operands()}
        if self.expand is not None:
            expand = _fragments(_padded(self.first.fixed(1)[:, :, 0, 0], SLICE, MMA_K))
            parts |= {"expand": expand.swapaxes(0, 1), "expand_operands": self.expand.operands()}
        slices = -(-self.inner_channels // SLICE)
        return {name: np.ascontiguousarray(part).view(np.uint8).reshape(slices, -1) for name, part in parts.items()}

    @property
    def offsets(self) -> dict[str, int]:
        """Where each part lies in a slice's packed bytes."""
        starts = np.cumsum([0, *(part.shape[1] for part in self._parts.values())]).tolist()
        return {f"{name}_at": start for name, start in zip(self._parts, starts, strict=False)}

    @property
    def packed_bytes(self) -> int:
        return sum(part.shape[1] for part in self._parts.values())

    def packed(self) -> np.ndarray:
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
    """[N, K] as B fragments: [K steps, groups of 32 outputs, pairs of mma tiles, lanes, a lane's 8 numbers].

    `mma` gives a thread 2 columns of each tile. In this order, 4 tiles give it 8 neighbouring outputs.
    """
    groups, k_steps = len(weight) // SLICE, weight.shape[1] // MMA_K
    split = weight.reshape(groups, 4, 2, 2, 2, k_steps, 2, 4, 2)
    group, receiver, pair, ni, column, k_step, register, holder, half = range(split.ndim)
    ordered = split.transpose(k_step, group, pair, receiver, column, holder, ni, register, half)
    return ordered.reshape(k_steps, groups, 2, 32, 8)
