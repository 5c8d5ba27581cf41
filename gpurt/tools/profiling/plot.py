"""A sweep as a picture: the first visit to each size, beside its steady time."""

from collections.abc import Sequence
from pathlib import Path

from gpurt.support.errors import Error
from gpurt.support.files import draft_of
from gpurt.tools.profiling.timing import Timing, Visit

_FORMATS = (".svg", ".png")
_MOST_IN_LEGEND = 10  # As many as there are colours.
_LOG_FROM = 50  # The ratio of the longest time to the shortest.


def check_can_plot(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise Error(f"--plot writes SVG or PNG, but found {path}. End the name in .svg or .png.")
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise Error('--plot needs Matplotlib. Install it with: pip install "gpurt[profile]"') from error


def write_plot(path: Path, title: str, visits: Sequence[Visit]) -> None:
    """The size with the most values runs across, and each choice of the others has a colour."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.ticker import MaxNLocator

    across = max(visits[0].sizes, key=lambda name: len({visit.sizes[name] for visit in visits}))
    curves: dict[str, list[tuple[int, Timing]]] = {}
    for visit in sorted(visits, key=lambda visit: visit.sizes[across]):
        if visit.timing is not None:
            label = ", ".join(f"{name} = {size}" for name, size in visit.sizes.items() if name != across)
            curves.setdefault(label, []).append((visit.sizes[across], visit.timing))

    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}):
        figure = Figure(figsize=(8, 4.5), dpi=150, layout="constrained")
        axes = figure.subplots()
        key = "C0" if len(curves) == 1 else "dimgray"
        has_tails = all(90 not in each.unsupported_percentiles for curve in curves.values() for _, each in curve)
        legend = [
            Line2D([], [], color=key, marker="o", markersize=4, label="median" + ", shaded to p90" * has_tails),
            Line2D([], [], color=key, marker="^", fillstyle="none", linestyle=":", label="first visit"),
        ]
        for number, (label, curve) in enumerate(curves.items()):
            x, timings = zip(*curve, strict=True)
            color, medians = f"C{number}", [each.median for each in timings]
            axes.plot(x, medians, color=color, marker="o", markersize=4)
            if has_tails:
                axes.fill_between(x, medians, [each.percentile_90 for each in timings], color=color, alpha=0.2, lw=0)
            axes.plot(x, [each.first for each in timings], color=color, marker="^", fillstyle="none", linestyle=":")
            if label and len(curves) <= _MOST_IN_LEGEND:
                legend.append(Line2D([], [], color=color, label=label))
        if refused := [visit.sizes[across] for visit in visits if visit.timing is None]:
            on_axis = axes.get_xaxis_transform()
            legend += axes.plot(refused, [0] * len(refused), "rx", transform=on_axis, clip_on=False, label="refused")
        times = [time for curve in curves.values() for _, each in curve for time in (each.first, each.median)]
        if max(times) > _LOG_FROM * min(times):
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
        else:
            axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(title=_printable(title), xlabel=_printable(across), ylabel="ms for a call")
        axes.grid(alpha=0.3)
        axes.legend(legend, [_printable(str(each.get_label())) for each in legend])
        with draft_of(path, "sweep.svg") as draft:
            figure.savefig(draft, format=path.suffix[1:].lower())


def _printable(text: str) -> str:
    """XML has no way to hold a control character."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
