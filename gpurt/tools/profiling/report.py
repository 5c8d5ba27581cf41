"""A profile as text, and as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

from gpurt.tools.profiling.recorder import Step
from gpurt.tools.profiling.roofline import Profile

_MOST_NAMES = 8  # An engine may hold a whole model.
_WIDEST_LABEL = 32


def table(rows: Sequence[Sequence[str]], alignments: str) -> Iterator[str]:
    """`alignments` has a < or a > for each column."""
    widths = [max(len(row[column]) for row in rows) for column in range(len(alignments))]
    for row in rows:
        cells = (f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths, strict=True))
        yield "  ".join(cells).rstrip()


def title(step: Step) -> str:
    more = len(step.layers) - _MOST_NAMES
    return ", ".join(step.layers[:_MOST_NAMES]) + (f" and {more} more" if more > 0 else "")


def lines(found: Profile, median_ms: float, *, on_gpu: bool) -> Iterator[str]:
    """The slowest step comes first."""
    rows = [("ms", "time", "runs", "MFLOP", "MB", "roofline", "bound", "ops", "layers")]
    for line in sorted(found.lines, key=lambda each: -each.milliseconds):
        step, share = line.step, line.roofline_share
        label = step.label if len(step.label) <= _WIDEST_LABEL else f"{step.label[: _WIDEST_LABEL - 3]}..."
        rows.append(
            (
                f"{line.milliseconds:.3f}",
                f"{line.milliseconds / (found.milliseconds or 1):.1%}",
                str(step.runs),
                f"{step.cost.total_flops / 1e6:.2f}",
                f"{step.cost.nbytes / 1e6:.3f}",
                "-" if share is None else f"{share:.1%}",
                "host" if on_gpu and not step.on_gpu else line.bound or "-",
                label,
                f"for {title(step)}" if step.is_copy else title(step),
            )
        )
    yield from table(rows, ">>>>>><<<")
    yield ""
    yield f"steps       {found.milliseconds:10.3f} ms  the sum of their medians over {found.rounds} calls"
    if on_gpu:
        yield f"{'':27}timed one by one; an ordinary call replays a graph, with shorter gaps"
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
