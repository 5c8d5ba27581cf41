"""Warns once if a model in half precision makes infinity or NaN of finite inputs. It never waits for the GPU."""

import itertools
import logging
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpurt.device import Device
from gpurt.device.driver import beside_captures
from gpurt.graph.facts import FLOATS
from gpurt.support.specs import Spec

FIRST_CALLS, PERIOD = 8, 256  # Those first ones get a closer look, and then one call in each period.
_MOST_ELEMENTS = 1 << 15  # Of an output on the host, in any other call.
_COPIED_BYTES = 256 << 10  # Of a call's inputs on the GPU, and again of its outputs.
_WATCHED = {*FLOATS, np.dtype(np.float64)}


class OverflowWatch:
    def __init__(self, outputs: Sequence[Spec], precision: str, gpu: Device | None) -> None:
        self._outputs, self._precision, self._gpu = outputs, precision, gpu
        self._calls, self._lock, self._has_warned = itertools.count(), threading.Lock(), False
        self._arriving: tuple[list[Any], list[Any]] | None = None
        if gpu is not None:
            with gpu.activate():
                self._pinned = gpu.allocate_pinned(2 * _COPIED_BYTES).bytes.reshape(2, -1)
                self._arrived = gpu.new_event()

    def see(self, inputs: Sequence[Any], outputs: Sequence[Any], *, on_device: bool) -> None:
        """Arrays on the GPU are copied behind the call's own work, and a later call looks at the copies."""
        if self._has_warned:
            return
        call = next(self._calls)
        is_due = call < FIRST_CALLS or call % PERIOD == 0
        if not on_device:
            self._judge(inputs, outputs if is_due else map(_thinned, outputs))
        if (self._arriving or (on_device and is_due)) and self._lock.acquire(blocking=False):
            try:
                self._poll(inputs, outputs, copies=on_device and is_due)
            finally:
                self._lock.release()

    def _poll(self, inputs: Sequence[Any], outputs: Sequence[Any], *, copies: bool) -> None:
        assert self._gpu is not None
        with self._gpu.activate(), beside_captures():
            if self._arriving and self._arrived.done():
                self._judge(*self._arriving)
                self._arriving = None
            if copies and not self._arriving:
                self._arriving = self._copy_starts(inputs, self._pinned[0]), self._copy_starts(outputs, self._pinned[1])
                self._arrived.record(self._gpu.arrays.current_stream())

    def _copy_starts(self, arrays: Sequence[Any], room: np.ndarray) -> list[Any]:
        assert self._gpu is not None
        gpu, share = self._gpu, room.nbytes // max(len(arrays), 1) // 8 * 8
        copies: list[Any] = [None] * len(arrays)
        for index, array in enumerate(arrays):
            if getattr(array, "dtype", None) in _WATCHED and (nbytes := min(share, array.nbytes)):
                copy = copies[index] = room[index * share :][:nbytes].view(array.dtype)
                if gpu.arrays.owns(array):
                    gpu.download(copy.ctypes.data, gpu.arrays.address(array), nbytes, gpu.arrays.current_stream())
                else:
                    copy[:] = array.flat[: copy.size]
        return copies

    def _judge(self, inputs: Sequence[Any], outputs: Iterable[Any]) -> None:
        spoilt = [spec.name for spec, each in zip(self._outputs, outputs, strict=True) if not _is_finite(each)]
        if spoilt and all(map(_is_finite, inputs)) and not self._has_warned:
            self._has_warned = True
            logging.getLogger("gpurt").warning(
                "The output %r is not finite in %s, for finite inputs. Unless float32 gives the same, a layer has "
                "overflowed. Load the model with samples=[those inputs] to keep that layer in float32, or name it "
                "with `gpurt compare MODEL --input NAME=FILE.npy --precision %s`.",
                spoilt[0],
                self._precision,
                self._precision,
            )


def _thinned(output: Any) -> Any:
    if not isinstance(output, np.ndarray) or output.size <= _MOST_ELEMENTS:
        return output
    rows = _MOST_ELEMENTS // 256  # Whole cache lines, from all over it.
    return output.reshape(-1)[: output.size // rows * rows].reshape(rows, -1)[:, :256]


def _is_finite(array: Any) -> bool:
    return not isinstance(array, np.ndarray) or array.dtype not in _WATCHED or bool(np.isfinite(array).all())
