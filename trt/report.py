"""What went into engines, and why the rest did not."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class EngineSummary:
    ops: Mapping[str, int]  # How many of each type.
    precision: str
    nbytes: int
    was_cached: bool
    path: Path | None  # None in the user's cache folder.

    def __str__(self) -> str:
        origin = "from the cache" if self.was_cached else "built now"
        place = "" if self.path is None else f", {self.path}"
        return f"{sum(self.ops.values())} ops in {self.precision}, {self.nbytes:,} bytes, {origin}{place}"


@dataclass
class BuildReport:
    library: str  # Its name and version.
    engines: list[EngineSummary] = field(default_factory=list)
    native: dict[str, Counter[str]] = field(default_factory=dict)  # For each reason, the ops that it keeps out.

    def lines(self) -> Iterator[str]:
        yield f"{self.library}: {len(self.engines)} engine(s)."
        yield from (f"  Engine {number}: {engine}" for number, engine in enumerate(self.engines, 1))
        for reason, ops in self.native.items():
            counted = ", ".join(f"{count} x {op_type}" for op_type, count in ops.most_common())
            yield f"  Not in an engine: {counted}, because {reason}."

    def __str__(self) -> str:
        return "\n".join(self.lines())
