"""The weights and activations of a separable block, as separable.cu reads them: packed slice by slice."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpurt.graph.facts import FLOAT32, Operation
from gpurt.kernels_cuda.conv.fragments import fragments, padded
from gpurt.kernels_cuda.elementwise.formula import ACCUMULATOR, Formula
from gpurt.plan.tensors import Tensor

SLICE = 32  # The inner channels that a block of threads holds at once.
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
        table = padded(np.stack([row.astype(FLOAT32) for row in rows]), 1, SLICE)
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
        project = fragments(padded(self.project.fixed(1)[:, :, 0, 0], 1, SLICE))
        parts = {"project": project, "taps": self._taps(), "depthwise_operands": self.depthwise.operands()}
        if self.expand is not None:
            expand = fragments(self.first.fixed(1)[:, :, 0, 0])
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
        weight = padded(self.depthwise.convolution.fixed(1)[:, 0], SLICE, self.stored_taps, 1)
        words = weight.view(np.uint16).astype(np.uint32)
        words[1::2] <<= 16
        return words.reshape(-1, SLICE, *words.shape[1:]).transpose(0, 3, 1, 2)
