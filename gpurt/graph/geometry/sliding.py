"""The padding and the output size of a sliding window, for NumPy's ops, the shape rules and the launchers alike.

Sizes are plain or symbolic. Exported packages copy this file, so it imports nothing of gpurt's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


class Order(NamedTuple):
    """How sizes compare. Symbolic ones cannot use Python's own comparisons."""

    minimum: Callable[[Any, Any], Any] = min
    maximum: Callable[[Any, Any], Any] = max
    less: Callable[[Any, Any], Any] = lambda a, b: int(a < b)


class Extent(NamedTuple):
    before: Any
    after: Any
    output: Any  # Not positive if the input is too small.


@dataclass(frozen=True)
class Slide:
    """What an op's attributes say of one spatial axis."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    auto_pad: AutoPad
    order: Order

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def over(self, size: Any, ceil_mode: int = 0, pooled_batch: Any = None) -> Extent:
        """For a convolution, or for the pooling of a batch of that size."""
        minimum, maximum, less = self.order
        if self.auto_pad.startswith("SAME"):
            output = self._strides_in(size)
            return self._evenly_padded((output - 1) * self.stride + self.span - size, output)
        slack = size + self.before + self.after - self.span
        if ceil_mode:  # A window that would start in the padding after the data is dropped.
            output = minimum(self._strides_in(slack) + 1, self._strides_in(size + self.before))
        else:
            output = slack // self.stride + 1
            if pooled_batch is not None and self.stride > 1:
                # Paddle and ONNX Runtime round towards zero, which keeps one window that overhangs a small input.
                output = maximum(output, minimum(less(-self.stride, slack), size + less(pooled_batch, 1)))
        return Extent(self.before, self.after, output)

    def transposed(self, size: Any, output_padding: int, output: Any = None) -> Extent:
        """Here padding is what is cut from the full result. An output that is larger than that ends in zeros."""
        full = (size - 1) * self.stride + self.span + output_padding
        if output is None and self.auto_pad.startswith("SAME"):
            output = size * self.stride
        if output is None:
            return Extent(self.before, self.after, full - self.before - self.after)
        return self._evenly_padded(full - output, output)

    def _strides_in(self, size: Any) -> Any:
        return (size + self.stride - 1) // self.stride

    def _evenly_padded(self, total: Any, output: Any) -> Extent:
        total = self.order.maximum(total, 0)
        before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
        return Extent(before, total - before, output)


def per_axis(values: Sequence[int] | None, length: int, name: str, default: int) -> tuple[int, ...]:
    """An attribute with a value for each spatial axis. Its default is also the least that it may be."""
    if not values:
        return (default,) * length
    if len(values) != length or min(values) < default:
        raise ValueError(f"{name} must be {length} numbers of {default} or more, but is {list(values)}")
    return tuple(values)


def slides(
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: AutoPad = "NOTSET",
    order: Order = Order(),  # noqa: B008
) -> list[Slide]:
    rank = len(kernel_shape)
    pads = per_axis(pads if auto_pad == "NOTSET" else None, 2 * rank, "pads", 0)
    named = {"kernel_shape": kernel_shape, "strides": strides, "dilations": dilations}
    kernels, strides, dilations = (per_axis(values, rank, name, 1) for name, values in named.items())
    return [
        Slide(kernels[axis], strides[axis], dilations[axis], pads[axis], pads[rank + axis], auto_pad, order)
        for axis in range(rank)
    ]
