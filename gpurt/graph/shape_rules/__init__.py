"""One rule for each op that has a kernel: its outputs' exact sizes, and what it requires of its inputs'."""

# ruff: noqa: F401 - the layers above import these from here.
import importlib
import pkgutil

from gpurt.graph.shape_rules.quantization import QUANTIZING
from gpurt.graph.shape_rules.registry import RULES

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
