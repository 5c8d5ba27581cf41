"""One call as a timeline, in the Trace Event Format that Perfetto and Chrome open."""

import json
from pathlib import Path
from typing import Any

from gpurt.support.files import draft_of
from gpurt.tools.profiling.report import title
from gpurt.tools.profiling.roofline import Profile

_PROCESS, _HOST, _GPU = 1, 1, 2


def write_trace(path: Path, found: Profile, model_name: str, device: str) -> None:
    call = found.last_call
    events = [_name("process_name", _HOST, model_name), _name("thread_name", _HOST, "host")]
    if any(span.step.on_gpu for span in call.spans):
        events.append(_name("thread_name", _GPU, device))
    events.append(_slice("call", _HOST, 0, call.duration))
    shares = {line.step: line.roofline_share for line in found.lines}
    for span in sorted(call.spans, key=lambda each: (each.start, -each.duration)):
        step, track = span.step, _GPU if span.step.on_gpu else _HOST
        name = f"{step.label} for {title(step)}" if step.is_copy else title(step)
        details = {"ops": step.label, "layers": step.layers, "roofline_share": shares[step]}
        events.append(_slice(name, track, span.start, span.duration) | {"args": details})
    document = {"traceEvents": events, "displayTimeUnit": "ns", "otherData": {"generator": "gpurt", "version": "1"}}
    with draft_of(path, "trace.json") as draft:
        draft.write_text(json.dumps(document))


def _name(kind: str, thread: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "pid": _PROCESS, "tid": thread, "args": {"name": name}}


def _slice(name: str, thread: int, start_ms: float, duration_ms: float) -> dict[str, Any]:
    """Perfetto drops a slice that overlaps its neighbour, so each ends a few nanoseconds early, clear of rounding."""
    start, end = round(start_ms * 1e6), round((start_ms + duration_ms) * 1e6) - 2
    times = {"ts": start / 1e3, "dur": max(end - start, 0) / 1e3}
    return {"ph": "X", "name": name, "cat": "gpurt", "pid": _PROCESS, "tid": thread, **times}
