"""What `make gpu-check` does with faults, and how it judges rows. Its stages need a GPU and PyTorch."""

import json
import os
import time

import pytest

from bench import targets
from bench.gpu_check.report import Report
from bench.gpu_check.workers import Options, Worker
from bench.results import Row


def measures(link, runner, milliseconds):
    link.later("headline", "it raises", lambda: 1 / 0)
    link.later("headline", runner, lambda: link.record("net:1", "fp16", runner, milliseconds))
    link.later("other", runner, lambda: link.record("net:2", "fp16", runner, milliseconds))


def breaks(link, how):
    link.later("headline", how, {"crashes": lambda: os._exit(9), "hangs": lambda: time.sleep(3600)}[how])


def test_a_run_goes_on_past_an_error_a_crash_and_a_hang(tmp_path):
    report, options = Report(tmp_path, "A GPU"), Options("cuda:0", ["headline"])
    jobs = [("breaks", "crashes"), ("breaks", "hangs"), ("measures", "peer", 3), ("measures", "gpurt", 2)]
    workers = [Worker(report, options, f"tests.test_gpu_check:{name}", *arguments) for name, *arguments in jobs]
    try:
        for worker, job in zip(workers, jobs, strict=True):
            worker.wait(120)
            worker.take_turn("headline", 0.2 if "hangs" in job else 120)
    finally:
        for worker in workers:
            worker.end()
    text = (tmp_path / "report.md").read_text()
    assert "Failures: 4" in text and "Traceback" in report.log.read_text()
    assert all(each in text for each in ("exit status 9", "hangs ran out of time", "it raises: ZeroDivisionError"))
    (row,) = json.loads((tmp_path / "results.json").read_text())
    assert (row["workload"], row["device"], row["gpurt_ms"], row["peers"]) == ("net:1", "A GPU", 2, {"peer": 3})


def status(title, times):
    rows = [
        Row(workload=name, device="A", precision="fp16", gpurt_ms=ms, peers={"torch_compile": 1}, commit="c")
        for name, ms in times.items()
    ]
    return next(each.status for each in targets.judge(rows) if each.target.startswith(title))


@pytest.mark.parametrize(
    ("speedups", "expected"),
    [
        ([2, 2, 2, 0.91, 0.91, 0.91], "met"),
        ([1.29] * 6, "missed"),
        ([9, 9, 9, 9, 9, 0.89], "missed"),
        ([9] * 5, "not measured"),
        ([0.5], "missed"),
    ],
)
def test_the_headline_needs_its_mean_and_every_row(speedups, expected):
    names = [f"{name}:{batch}" for name in targets.HEADLINE for batch in targets.BATCHES]
    assert status("fp16", {name: 1 / each for name, each in zip(names, speedups, strict=False)}) == expected


@pytest.mark.parametrize(("new", "expected"), [(2.3, "met"), (2.5, "missed")])
def test_new_sizes_are_held_to_seen_ones(new, expected):
    times = {f"{name}:{visit}": 2 for name in targets.SWEPT for visit in ("new", "seen")}
    assert status("New sizes", times | {"ocr_det:new": new}) == expected
