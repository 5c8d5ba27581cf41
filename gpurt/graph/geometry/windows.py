"""The geometry of convolution and pooling windows, for shape rules and launchers alike."""

from dataclasses import dataclass

from gpurt.graph.dims import Dim, less, maximum, minimum, static
from gpurt.graph.facts import Operation
from gpurt.graph.geometry.sliding import Order, per_axis, slides

_SYMBOLIC = Order(minimum, maximum, less)


@dataclass(frozen=True)
class Window:
    """One spatial axis. The padding depends on the size only under `auto_pad` with a stride."""

    size: Dim
    kernel: int
    stride: int
    dilation: int
    before: Dim
    after: Dim
    output: Dim  # Not positive if the input is too small.

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


def windows(operation: Operation) -> list[Window]:
    """The windows of Conv, ConvTranspose or a pooling op."""
    (batch, _, *sizes), attribute = operation.shape(), operation.attribute
    kernels = attribute("kernel_shape") or [static(dim) for dim in operation.shape(1)[2:]]
    axes = slides(
        kernels,
        attribute("strides"),
        attribute("dilations"),
        attribute("pads"),
        attribute("auto_pad", "NOTSET"),
        _SYMBOLIC,
    )
    output_padding = per_axis(attribute("output_padding"), len(sizes), "output_padding", 0)
    outputs = attribute("output_shape") or [None] * len(sizes)
    result = []
    for axis, (size, slide) in enumerate(zip(sizes, axes, strict=True)):
        if operation.op_type == "ConvTranspose":
            extent = slide.transposed(size, output_padding[axis], outputs[axis - len(sizes)])
        else:
            extent = slide.over(size, attribute("ceil_mode", 0), batch if operation.op_type.endswith("Pool") else None)
        result.append(Window(size, slide.kernel, slide.stride, slide.dilation, *extent))
    return result
