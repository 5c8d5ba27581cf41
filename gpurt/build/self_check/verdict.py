"""What the self-check found, and what that leaves of a GPU's abilities."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gpurt.kernels_cuda.launch.site import Target
from gpurt.support.fast_paths import FastPath, overrides


@dataclass(frozen=True)
class Verdict:
    failed_paths: Mapping[str, str] = field(default_factory=dict)  # By name, with what went wrong.
    failed_families: Mapping[str, str] = field(default_factory=dict)  # By their folders in kernels_cuda.
    seconds: float | None = None  # How long the check took, if it ran.
    obstacle: str = ""  # Why it could not run. No fast path has then proved itself.

    def applied_to(self, target: Target) -> Target:
        passed = frozenset(path for path in target.fast_paths if not self.objection_to(path))
        return replace(target, fast_paths=passed, failed_families=frozenset(self.failed_families))

    def objection_to(self, path: FastPath) -> str | None:
        return "the self-check could not run" if self.obstacle else self.failed_paths.get(path.value)

    def warnings(self) -> list[str]:
        if self.obstacle:
            return [f"the fast paths are off, because the self-check could not run: {self.obstacle}."]
        return [
            *(f"the fast path {name} is off, because {why}." for name, why in self.failed_paths.items()),
            *(f"NumPy stands in for the {name} kernels, because {why}." for name, why in self.failed_families.items()),
        ]

    def describe(self, possible: frozenset[FastPath], taken: frozenset[FastPath]) -> list[str]:
        """Lines for `explain()`."""
        if self.obstacle:
            outcome = f"it could not run: {self.obstacle}"
        else:
            outcome = "skipped" if self.seconds is None else "found faults" if self.warnings() else "passed"
        lines = [f"Self-check: {outcome}"]
        lines += [f"  NumPy stands in for the {name} kernels, because {x}." for name, x in self.failed_families.items()]
        lines.append(f"Fast paths: {', '.join(path.value for path in FastPath if path in taken) or 'none'}")
        for path in (each for each in FastPath if each in possible):
            objection = self.objection_to(path)
            if path not in taken:
                why = _USERS_CHOICE if overrides().get(path) is False else objection or _SLOWER
                lines.append(f"  {path.value} is off, because {why}.")
            elif objection:
                lines.append(f"  GPURT_EXPERIMENTS forces {path.value} on, although {objection}.")
        return lines


_USERS_CHOICE = "GPURT_EXPERIMENTS says so"
_SLOWER = "`gpurt tune` measured it to be slower"
