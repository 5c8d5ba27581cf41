"""Draws the README's chart from results.json: python -m bench.chart"""

import re
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from bench import results

PATH = Path(__file__).with_name("chart.svg")
_WORKLOAD = re.compile(r"(resnet50|mobilenet_v2|bert_base|vit_b_16|minilm|ocr_rec|ocr_det|ocr_cls):\d+(:threads=\d+)?")


def headline(rows: list[results.Row]) -> list[results.Row]:
    """One device's rows: a GPU's in fp16 if there are any, and else a CPU's."""
    rows = [row for row in rows if _WORKLOAD.fullmatch(row["workload"]) and row["peers"]]
    best = max(rows, key=lambda row: (not row["device"].startswith("cpu"), row["precision"] == "fp16"))
    return [row for row in rows if (row["device"], row["precision"]) == (best["device"], best["precision"])]


def _label(workload: str) -> str:
    return workload.replace(":threads=", ", threads ").replace(":", ", batch ")


def draw(rows: list[results.Row], path: Path) -> None:
    runners = ["gpurt", *dict.fromkeys(peer for row in rows for peer in row["peers"])]
    figure = Figure((8, 1.2 + 0.2 * len(rows) * (len(runners) + 0.5)), layout="constrained")
    axes, thickness = figure.subplots(), 0.8 / len(runners)
    for index, runner in enumerate(runners):
        times = np.array([row["gpurt_ms"] if runner == "gpurt" else row["peers"].get(runner, np.nan) for row in rows])
        places = np.arange(len(rows)) + (index - (len(runners) - 1) / 2) * thickness
        bars = axes.barh(places, times / [row["gpurt_ms"] for row in rows], thickness, label=runner)
        axes.bar_label(bars, [f"{time:,.{0 if time >= 100 else 2}f} ms" for time in times], padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), [_label(row["workload"]) for row in rows])
    axes.set(xlabel="Median time, relative to gpurt's. Shorter is faster.", ylim=(len(rows) - 0.5, -0.5))
    axes.set_title(f"{rows[0]['device']}, {rows[0]['precision']}", loc="left")
    axes.margins(x=0.15)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=len(runners), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gpurt"}):  # So that equal rows give one file.
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


if __name__ == "__main__":
    draw(headline(results.read(results.PATH)), PATH)
