"""Timings and profiles as text, and as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

from gpurt.tools.profiling.recorder import Step
from gpurt.tools.profiling.roofline import Profile
from gpurt.tools.profiling.timing import ROUNDS_FOR_PERCENTILE, Timing, Visit

_MOST_NAMES = 8  # An engine may hold a whole model.
_WIDEST_LABEL = 32
_MOST_KINDS = 5


def _table(rows: Sequence[Sequence[str]], alignments: str) -> Iterator[str]:
    """`alignments` has a < or a > for each column."""
    widths = [max(len(row[column]) for row in rows) for column in range(len(alignments))]
    for row in rows:
        cells = (f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths, strict=True))
        yield "  ".join(cells).rstrip()


def title(step: Step) -> str:
    more = len(step.layers) - _MOST_NAMES
    return ", ".join(step.layers[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")


def _label(step: Step) -> str:
    return step.label if len(step.label) <= _WIDEST_LABEL else f"{step.label[: _WIDEST_LABEL - 3]}..."


def _by_kind(found: Profile) -> Iterator[str]:
    times: dict[str, list[float]] = {}
    for line in found.lines:
        times.setdefault(_label(line.step), []).append(line.milliseconds)
    rows = [("ms", "time", "steps", "ops")]
    for label, each in sorted(times.items(), key=lambda item: -sum(item[1]))[:_MOST_KINDS]:
        rows.append((f"{sum(each):.3f}", f"{sum(each) / (found.milliseconds or 1):.1%}", str(len(each)), label))
    return _table(rows, ">>><")


def lines(found: Profile, median_ms: float, *, on_gpu: bool, top: int = 0) -> Iterator[str]:
    """The slowest step comes first. If `top` leaves some out, the totals for each kind of step follow."""
    ordered = sorted(found.lines, key=lambda each: -each.milliseconds)
    shown = ordered[: top or None]
    rows = [("ms", "time", "runs", "MFLOP", "MB", "roofline", "bound", "ops", "layers")]
    for line in shown:
        step, share = line.step, line.roofline_share
        rows.append(
            (
                f"{line.milliseconds:.3f}",
                f"{line.milliseconds / (found.milliseconds or 1):.1%}",
                str(step.runs),
                f"{step.cost.total_flops / 1e6:.2f}",
                f"{step.cost.nbytes / 1e6:.3f}",
                "-" if share is None else f"{share:.1%}",
                "host" if on_gpu and not step.on_gpu else line.bound or "-",
                _label(step),
                f"for {title(step)}" if step.is_copy else title(step),
            )
        )
    yield from _table(rows, ">>>>>><<<")
    if rest := ordered[len(shown) :]:
        yield f"{len(rest):,} more steps take {sum(each.milliseconds for each in rest):.3f} ms. --top 0 lists them."
        yield from ("", *_by_kind(found))
    yield ""
    yield f"steps       {found.milliseconds:10.3f} ms  the sum of their medians over {found.rounds} calls"
    ordinary = "replays a graph, with shorter gaps" if on_gpu else "joins them and reuses their memory"
    yield f"{'':27}timed one by one; an ordinary call {ordinary}"
    work = f"{found.cost.total_flops / 1e6:,.1f} MFLOP and {found.cost.nbytes / 1e6:,.1f} MB"
    yield f"roofline    {found.floor_ms:10.3f} ms  for {work}: {found.floor_ms / median_ms:.1%} of the median call"
    peaks = found.peaks
    yield f"peak memory {peaks.bytes_per_second / 1e9:10.1f} GB/s, {peaks.memory_source}"
    for precision, rate in peaks.flops_per_second.items():
        yield f"peak {precision:7}{rate / 1e9:10.1f} GFLOP/s, {peaks.arithmetic_source}"


def as_json(found: Profile, median_ms: float) -> dict[str, Any]:
    steps = [
        {
            "layers": line.step.layers,
            "ops": line.step.label,
            "where": "gpu" if line.step.on_gpu else "host",
            "runs": line.step.runs,
            "ms": line.milliseconds,
            "flops": line.step.cost.total_flops,
            "bytes": line.step.cost.nbytes,
            "floor_ms": line.floor_ms,
            "bound": line.bound,
            "roofline_share": line.roofline_share,
        }
        for line in found.lines
    ]
    return {
        "rounds": found.rounds,
        "steps_ms": found.milliseconds,
        "flops": found.cost.total_flops,
        "bytes": found.cost.nbytes,
        "floor_ms": found.floor_ms,
        "roofline_share": found.floor_ms / median_ms,
        "peaks": vars(found.peaks),
        "steps": steps,
    }


def visit_as_json(visit: Visit) -> dict[str, Any]:
    if (result := visit.timing) is None:
        return {"inputs": visit.shapes, "error": visit.refusal}
    times = ("first", "median", "fastest", "percentile_90", "percentile_99", "mean")
    return {
        "inputs": visit.shapes,
        "rounds": result.rounds,
        **{f"{key}_ms": getattr(result, key) for key in times},
        "too_few_calls_for": result.unsupported_percentiles,
        "calls_per_second": result.calls_per_second,
        "items_per_call": visit.items,
        "items_per_second": result.calls_per_second * visit.items,
    }


def timing_lines(result: Timing, items: int) -> Iterator[str]:
    yield f"first call  {result.first:10.3f} ms"
    yield f"median      {result.median:10.3f} ms  over {result.rounds} calls"
    yield f"fastest     {result.fastest:10.3f} ms"
    for percentile, value in ((90, result.percentile_90), (99, result.percentile_99)):
        warning = f"  too few calls to tell: it needs {ROUNDS_FOR_PERCENTILE[percentile]}, so raise --seconds"
        yield f"{percentile}% within  {value:10.3f} ms" + warning * (percentile in result.unsupported_percentiles)
    yield f"throughput  {result.calls_per_second:10.1f} calls/s"
    yield f"            {result.calls_per_second * items:10.1f} items/s, at {items} in a call"


def sweep_lines(visits: Sequence[Visit]) -> Iterator[str]:
    columns = ("first ms", "median ms", "first/median", "p90 ms", "p99 ms", "calls", "calls/s", "items/s")
    rows = [[*visits[0].sizes, *columns]]
    for visit in visits:
        rows.append(row := list(map(str, visit.sizes.values())))
        if (result := visit.timing) is None:
            row += ["refused", *[""] * (len(columns) - 1)]
            continue
        row += [f"{result.first:.3f}", f"{result.median:.3f}", f"{result.first / result.median:.2f}"]
        for percentile, value in ((90, result.percentile_90), (99, result.percentile_99)):
            row.append("-" if percentile in result.unsupported_percentiles else f"{value:.3f}")
        row += [str(result.rounds), f"{result.calls_per_second:.1f}", f"{result.calls_per_second * visit.items:.1f}"]
    yield from _table(rows, ">" * len(rows[0]))
    if any(visit.timing is not None and visit.timing.unsupported_percentiles for visit in visits):
        yield "\nA percentile shown as - had too few calls to tell. Raise --seconds."
    for visit in visits:
        if visit.timing is None:
            sizes = ", ".join(f"{name}={size}" for name, size in visit.sizes.items())
            yield f"Refused at {sizes}: {visit.refusal}"
