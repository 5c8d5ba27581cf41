"""A server's name and limits. `gpurt serve --help` reads the defaults, so this imports little."""

import math
import re
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from gpurt.support.errors import Error


def plain_number(value: Any) -> Any:
    """NumPy's numbers as Python's, which are all that Ray takes. Anything else stays as it is."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return value
    return int(value) if isinstance(value, Integral) else float(value)


def as_count(name: str, value: object) -> int:
    if type(count := plain_number(value)) is not int or count < 1:
        raise Error(f"Expected {name} to be a whole number of 1 or more, but found {value!r}.")
    return count


@dataclass(frozen=True)
class Limits:
    max_batch: int = 32
    max_delay_ms: float = 0
    max_queue: int = 256
    max_request_mb: float = 64
    max_json_mb: float = 32
    max_seconds: float = 60

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, plain_number(value))
        as_count("max_batch (--max-batch)", self.max_batch)
        as_count("max_queue (--max-queue)", self.max_queue)
        if type(self.max_delay_ms) not in (int, float) or not 0 <= self.max_delay_ms < math.inf:
            raise Error(f"Expected max_delay_ms (--max-delay-ms) to be 0 or more, but found {self.max_delay_ms!r}.")
        for name in ("max_request_mb", "max_json_mb", "max_seconds"):
            if type(value := getattr(self, name)) not in (int, float) or not 0 < value <= 2**20:
                option = f"{name} (--{name.replace('_', '-')})"
                raise Error(f"Expected {option} to be above 0 and at most {2**20:,}, but found {value!r}.")

    @property
    def max_json_bytes(self) -> int:
        return math.ceil(self.max_json_mb * 2**20)

    @property
    def max_request_bytes(self) -> int:
        return math.ceil(self.max_request_mb * 2**20)


def check_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", name):
        raise Error(f"A model's name goes in URLs, so {name!r} will not do. Use up to 100 letters, digits, _, . and -.")
