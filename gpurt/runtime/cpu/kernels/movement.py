"""Ops that only move elements."""

import itertools
from typing import Any

import numpy as np

from gpurt.numpy_ops.arguments import along, positive_axis
from gpurt.runtime.cpu.kernels.elementwise import PASS_COST
from gpurt.runtime.cpu.ops import kernel
from gpurt.runtime.cpu.pieces import dealt, tiles
from gpurt.runtime.cpu.recorder import Recorder

_MOST_INDEXED = 1 << 14  # Elements for which a list of their sources is quicker than the op's own set-up.


def copy_all(recorder: Recorder, pairs: list[tuple[np.ndarray, np.ndarray]], cost: float = PASS_COST) -> None:
    """Each pair is a target and its source."""
    size = sum(target.size for target, _ in pairs)
    if (count := recorder.count_lanes(2 * cost * size, size)) == 1:
        recorder.share([[(target.__setitem__, (..., source)) for target, source in pairs]])
        return
    lanes: list[list[Any]] = [[] for _ in range(count)]
    for target, source in pairs:
        for lane, share in zip(lanes, dealt(tiles(target.shape, target.size, count), count), strict=False):
            lane += [(np.copyto, (target[piece], source[piece])) for piece in share]
    recorder.share(lanes)


@kernel("Flatten", "Reshape")
def reshape(recorder: Recorder, x: np.ndarray, *sizes: np.ndarray) -> bool:
    if x.flags.c_contiguous:
        recorder.alias(*recorder.op.function(x, *sizes))
        return True
    (hollow,) = recorder.op.function(np.ndarray(x.shape, bool, b"0", strides=(0,) * x.ndim), *sizes)
    try:
        view = x.reshape(hollow.shape, copy=False)
    except ValueError:
        copy_all(recorder, [(recorder.output(hollow.shape, x.dtype).reshape(x.shape), x)])
    else:
        recorder.alias(view)
    return True


@kernel("Concat")
def concat(recorder: Recorder, *parts: np.ndarray) -> bool:
    first = parts[0]
    axis = positive_axis(recorder.op.attributes["axis"], first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        if (part.dtype, part.ndim, part.shape[:axis], part.shape[axis + 1 :]) != (
            first.dtype,
            first.ndim,
            before,
            after,
        ):
            return False
    edges = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    out = recorder.output((*before, edges[-1], *after), first.dtype)
    places = (out[along(axis, slice(start, stop))] for start, stop in itertools.pairwise(edges))
    copy_all(recorder, [pair for pair in zip(places, parts, strict=True) if pair[1].size])
    return True


@kernel("Gather")
def gather(recorder: Recorder, x: np.ndarray, indices: np.ndarray) -> bool:
    if indices.ndim or not recorder.op.is_settled[1]:
        return False
    recorder.alias(x[*along(positive_axis(recorder.op.attributes.get("axis", 0), x.ndim), int(indices)), ...])
    return True


@kernel("Pad")
def pad(
    recorder: Recorder, x: np.ndarray, pads: np.ndarray, _value: Any = None, axes: np.ndarray | None = None
) -> bool:
    if recorder.op.attributes.get("mode", "constant") == "constant" or x.size + pads.sum() > _MOST_INDEXED:
        return False
    (sources,) = recorder.op.function(np.arange(x.size).reshape(x.shape), pads, None, axes)
    recorder.held_bytes += sources.nbytes
    recorder.call(x.take, sources, None, recorder.output(sources.shape, x.dtype), "clip")
    return True


@kernel("Resize")
def resize(
    recorder: Recorder,
    x: np.ndarray,
    _roi: Any = None,
    scales: np.ndarray | None = None,
    sizes: np.ndarray | None = None,
) -> bool:
    """The nearest pixel of an image. The op itself says which, when it resizes the numbers of the rows and columns."""
    attributes = recorder.op.attributes
    is_usual = attributes.get("mode", "nearest") == "nearest" and not attributes.get("axes") and x.ndim == 4
    is_usual = is_usual and attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    given = [each for each in (scales, sizes) if each is not None and each.size]
    if not is_usual or attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize" or len(given) != 1:
        return False
    unchanged = [1, 1] if given[0] is scales else list(x.shape[:2])
    if given[0].shape != (4,) or given[0][:2].tolist() != unchanged or x.dtype != np.float32:
        return False

    def sources(axis: int) -> np.ndarray:
        wanted = given[0][axis : axis + 1]
        arguments = (wanted, None) if given[0] is scales else (None, wanted)
        return recorder.op.function(np.arange(x.shape[axis]), None, *arguments)[0]

    rows, columns = sources(2), sources(3)
    if len(rows) in (0, x.shape[2]) or len(columns) in (0, x.shape[3]):
        return False
    planes = recorder.dense(x).reshape(-1, *x.shape[2:])
    out = recorder.output((*x.shape[:2], len(rows), len(columns))).reshape(-1, len(rows), len(columns))
    count = recorder.count_lanes(out.size * 3 * PASS_COST, len(out))
    pieces = tiles(out.shape[:1], (1 << 16) // out[0].size, count)
    recorder.share([[(_pick, (planes[at], rows, columns, out[at])) for at in share] for share in dealt(pieces, count)])
    return True


def _pick(planes: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    planes.take(columns, 2, None, "clip").take(rows, 1, out, "clip")
