"""The report and the rows of one run. Both are saved at every change, so a run that is cut short keeps what it has."""

import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from bench import results, targets
from gpurt.support.files import write_atomically


class Report:
    def __init__(self, folder: Path, device_name: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.log = folder, folder / "log.txt"
        self.log.write_text("")
        (folder / "results.json").unlink(missing_ok=True)
        self.failures: list[str] = []
        self._device_name, self._start, self._lock = device_name, time.monotonic(), threading.Lock()
        self._events: list[str] = []
        self._runs: dict[tuple[str, str], dict[str, Mapping[str, float]]] = {}
        self._rows: list[results.Row] = []

    def note(self, stage: str, text: str, is_failure: bool = False) -> None:
        line = f"{time.monotonic() - self._start:4.0f} s  {stage:<9}{'FAILED ' * is_failure}{' '.join(text.split())}"
        with self._lock:
            print(line[:300], flush=True)
            self._events.append(line)
            self.failures += [line] * is_failure
            self._save()

    def record(self, workload: str, precision: str, runner: str, figures: Mapping[str, float]) -> None:
        with self._lock:
            runs = self._runs.setdefault((workload, precision), {})
            runs[runner] = {key: round(value, 5) for key, value in figures.items()}
            with self.log.open("a") as log:  # A peer's time makes no row until gpurt's comes.
                print(workload, precision, runner, runs[runner], file=log)
            if "gpurt" in runs:
                row = results.make_row(workload, self._device_name, precision, runs)
                self._rows = results.merge(self.folder / "results.json", [row])
                self._save()

    def conclusions(self) -> Iterator[str]:
        yield f"## Failures: {len(self.failures)}\n"
        yield from (f"    {line}" for line in self.failures)
        yield "\n## Targets\n\n| Target | Status | Figures |\n|---|---|---|"
        yield from (f"| {each.target} | {each.status} | {each.figures} |" for each in targets.judge(self._rows))

    def _save(self) -> None:
        lines = [f"# gpu-check on {self._device_name}, at {results.current_commit()}\n", *self.conclusions()]
        for title, section in (("Times", results.summary(self._rows)), ("Events", self._events)):
            lines += [f"\n## {title}\n", *(f"    {line}" for line in section)]
        write_atomically(self.folder / "report.md", "\n".join([*lines, ""]).encode())
