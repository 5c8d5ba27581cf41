"""Fourier transforms. A last axis of 2 holds a complex number's parts, and one of 1 a real number."""

import numpy as np

from ..arguments import positive_axis, scalar
from ..dtypes import widened
from ..registry import op


def _joined(x: np.ndarray) -> np.ndarray:
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ValueError(f"expected a last axis of 1 for real numbers or 2 for complex ones, but found {x.shape}")
    return x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]


def _parted(z: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.stack([z.real, z.imag], -1).astype(dtype)


@op("DFT")
@widened
def dft(
    x: np.ndarray,
    length: np.ndarray | None = None,
    axis: np.ndarray | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> np.ndarray:
    along = positive_axis(-2 if axis is None else scalar(axis, "the axis"), x.ndim)
    count = None if length is None else scalar(length, "the length")
    if inverse and onesided:
        return np.fft.irfft(_joined(x), count, along)[..., None].astype(x.dtype)
    transform = np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft
    return _parted(transform(_joined(x), count, along), x.dtype)


@op("STFT")
@widened
def stft(
    x: np.ndarray,
    step: np.ndarray,
    window: np.ndarray | None = None,
    frame_length: np.ndarray | None = None,
    *,
    onesided: int = 1,
) -> np.ndarray:
    # PyTorch exports a real signal with no axis for its parts.
    signal, hop = _joined(x[..., None] if x.ndim == 2 else x), scalar(step, "the frame step")
    if hop < 1:
        raise ValueError(f"the frame step is {hop}")
    length = signal.shape[1] if window is None else len(window)
    length = length if frame_length is None else scalar(frame_length, "the frame length")
    frames = np.lib.stride_tricks.sliding_window_view(signal, length, 1)[:, ::hop]
    transform = np.fft.rfft if onesided else np.fft.fft
    return _parted(transform(frames if window is None else frames * window), x.dtype)
