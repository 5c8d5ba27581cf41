"""Fourier transforms. A last axis of 2 holds a complex number's parts, and one of 1 a real number."""

from gpurt.graph.dims import Dim, at_most, maximum
from gpurt.graph.facts import Facts, Operation, from_front
from gpurt.graph.shape_rules.registry import require_shape, result, rule


def transformed_axis(operation: Operation) -> int:
    axis = from_front(int(operation.fixed(2).item()) if operation.has(2) else -2, operation.rank())
    if axis == operation.rank() - 1:
        raise ValueError("it transforms the axis of a number's parts")
    return axis


def transform_length(operation: Operation) -> Dim:
    given = operation.shape()[transformed_axis(operation)]
    is_mirrored = operation.attribute("inverse") and operation.attribute("onesided")
    (length,) = operation.sizes(1) if operation.has(1) else (2 * (given - 1) if is_mirrored else given,)
    return maximum(length, 0)


@rule("DFT")
def dft(operation: Operation) -> Facts:
    sizes, length = [*operation.shape()[:-1], 2], transform_length(operation)
    operation.require(at_most(1, length), "a length of at least 1")
    inverse, onesided = operation.attribute("inverse"), operation.attribute("onesided")
    sizes[transformed_axis(operation)] = length // 2 + 1 if onesided and not inverse else length
    sizes[-1] = 1 if onesided and inverse else 2
    return result(operation, sizes)


def frame_length(operation: Operation) -> Dim:
    samples = operation.shape()[1]
    (length,) = operation.sizes(3) if operation.has(3) else operation.shape(2) if operation.has(2) else (samples,)
    return length


@rule("STFT")
def stft(operation: Operation) -> Facts:
    batch, samples, *parts = operation.shape()
    if len(parts) > 1:
        raise ValueError("its signal has more than three axes")
    (step,) = operation.sizes(1)
    length = frame_length(operation)
    require_shape(operation, 2, [length], "a window as long as a frame")
    operation.require(at_most(1, length), "a frame of at least 1")
    operation.require(at_most(1, step), "a step of at least 1")
    operation.require(at_most(length, samples), "a signal as long as one frame")
    bins = length // 2 + 1 if operation.attribute("onesided", 1) else length
    return result(operation, [batch, (samples - length) // step + 1, bins, 2])
