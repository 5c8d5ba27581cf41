"""The stages that are other programs: the lane recordings, the demo and the kernel table."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from bench.gpu_check.workers import Link

_ROOT = Path(__file__).resolve().parents[2]
_TABLE = ["tests/test_cases.py::test_cuda", "--gpu=real", "-n", "8"]
_SUMMING_UP_SECONDS = 8
_LINES = ("Total: $1,284.50", "Every line has its own width")


def lanes(link: Link, path: Path) -> None:
    command = [sys.executable, "-m", "tests.emulator.record_lanes", str(path)]
    result = subprocess.run(command, cwd=_ROOT, capture_output=True, text=True)
    link.note("lanes", result.stderr[-1500:] if result.returncode else result.stdout, result.returncode != 0)


def demo(link: Link) -> None:
    command = [sys.executable, "examples/demo.py", *_LINES]
    result = subprocess.run(command, cwd=_ROOT, capture_output=True, text=True)
    is_right = re.findall(r"cuda:\d+ .* ms  (.*)", result.stdout) == list(_LINES) and not result.stderr
    link.note("demo", result.stdout + result.stderr[-1500:], not is_right)


def table(link: Link, log: Path, seconds: float) -> None:
    os.nice(5)  # It spreads over any cores that are free, which an export or a torch.compile cannot.
    command = [sys.executable, "-m", "pytest", "-q", "-rfE", "--tb=short", "-p", "no:cacheprovider", *_TABLE]
    with log.open("w") as file:  # pytest cuts a failure's line to the terminal's width.
        process = subprocess.Popen(command, cwd=_ROOT, env=os.environ | {"COLUMNS": "400"}, stdout=file, stderr=file)
    try:
        process.wait(seconds - _SUMMING_UP_SECONDS)
    except subprocess.TimeoutExpired:
        link.note("table", "it ran out of time", True)
        process.send_signal(signal.SIGINT)  # pytest then lists what has failed so far.
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SUMMING_UP_SECONDS - 2)
    text = log.read_text(errors="replace")
    for failure in re.findall(r"^(?:FAILED|ERROR) (?:\S+::)?(.+)", text, re.MULTILINE):
        link.note("table", failure, True)
    link.note("table", f"{text.strip().rpartition(chr(10))[2].strip('= ')} (see {log.name})", process.returncode != 0)
