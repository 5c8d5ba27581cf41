"""What one check found."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """What is "absent" or "skipped" leaves gpurt usable. What "failed" is installed, or needed here, and broken."""

    status: Literal["ok", "absent", "skipped", "failed"]
    detail: str
    fix: str | None = None  # A command.
