"""The one table of small models that drives NumPy, the emulator and a real GPU. Each `*_cases.py` adds to it."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from onnx.reference import ReferenceEvaluator

from tests.cases.builder import Builder
from tests.comparison import reference_session


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable
    sizes: tuple[dict, ...]
    precisions: tuple[str, ...] = ("fp32",)
    gpu: int | None = None  # An emulated GPU other than the first. A real GPU runs the case as it is.
    host_ops: tuple[str, ...] = ()  # The ops expected to fall back to NumPy. Any other that does fails the case.
    launches: int | None = None  # How many kernels it must take at its first precision, where fusion is the point.
    opset: int = 23
    experiments: str | None = None  # The only fast paths to take, for a case that is about them or their absence.
    is_in_onnx_runtime: bool = True  # If it lacks the op, ONNX's own reference gives the expected values.

    def reference(self, path):
        return reference_session(path) if self.is_in_onnx_runtime else ReferenceEvaluator(str(path))

    def save(self, folder):
        """Gives the model's path, and the builder for its `feeds`."""
        builder = Builder(self.opset)
        path = Path(folder) / "model.onnx"
        path.write_bytes(builder.model(self.build(builder)).SerializeToString())
        return path, builder


_CASES: dict[str, Case] = {}


def case(*sizes, name=None, **options):
    """Registers `build(g)`, which gives its outputs' names. Each of `sizes` maps the open sizes' names to numbers."""

    def register(build):
        key = f"{build.__module__.rpartition('.')[2].removesuffix('_cases')}.{name or build.__name__}"
        assert key not in _CASES, f"{key} is in the table twice"
        _CASES[key] = Case(key, build, sizes or ({},), **options)
        return build

    return register


def all_cases():
    root = Path(__file__).parents[2]
    for path in root.glob("tests/**/*_cases.py"):
        if not path.name.startswith("test_"):
            importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts))
    return sorted(_CASES.values(), key=lambda each: each.name.partition(".")[0])
