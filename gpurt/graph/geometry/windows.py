"""The geometry of convolution and pooling windows, for shape rules and launchers alike."""

from dataclasses import dataclass

from gpurt.graph.dims import Dim, ceil_div, equal, less, maximum, minimum, static
from gpurt.graph.facts import Operation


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


def _split_padding(total: Dim, auto_pad: str) -> tuple[Dim, Dim]:
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def windows(operation: Operation) -> list[Window]:
    """The windows of Conv, ConvTranspose or a pooling op."""
    sizes = operation.shape()[2:]
    count = len(sizes)
    kernels = operation.attribute("kernel_shape") or [static(dim) for dim in operation.shape(1)[2:]]
    strides = operation.attribute("strides") or [1] * count
    dilations = operation.attribute("dilations") or [1] * count
    auto_pad = operation.attribute("auto_pad", "NOTSET")
    pads = (operation.attribute("pads") if auto_pad != "VALID" else None) or [0] * (2 * count)
    if min(*kernels, *strides, *dilations) < 1:
        raise ValueError("kernel sizes, strides and dilations must be positive")
    result = []
    for axis, (size, kernel, stride, dilation) in enumerate(zip(sizes, kernels, strides, dilations, strict=True)):
        span = (kernel - 1) * dilation + 1
        before, after = pads[axis], pads[axis + count]
        output: Dim
        if operation.op_type == "ConvTranspose":
            full = (size - 1) * stride + span + (operation.attribute("output_padding") or [0] * count)[axis]
            if wanted := operation.attribute("output_shape"):
                output = wanted[axis - count]
                before, after = _split_padding(maximum(full - output, 0), auto_pad)
            else:
                if auto_pad.startswith("SAME"):
                    before, after = _split_padding(maximum(full - size * stride, 0), auto_pad)
                output = full - before - after
        elif auto_pad.startswith("SAME"):
            output = ceil_div(size, stride)
            before, after = _split_padding(maximum((output - 1) * stride + span - size, 0), auto_pad)
        elif operation.attribute("ceil_mode", 0):
            # A window that would start in the padding after the data is dropped.
            output = minimum(ceil_div(size + before + after - span, stride) + 1, ceil_div(size + before, stride))
        else:
            slack = size + before + after - span
            output = slack // stride + 1
            if operation.op_type.endswith("Pool") and stride > 1:
                # Paddle and ONNX Runtime round towards zero, which keeps one window that overhangs a small input.
                output = maximum(output, minimum(less(-stride, slack), size + equal(operation.shape()[0], 0)))
        result.append(Window(size, kernel, stride, dilation, before, after, output))
    return result
