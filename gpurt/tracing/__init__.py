"""Turns a Python function of arrays into a graph, by running it once on stand-ins."""

from gpurt.tracing import functions, indexing, reductions, shapes, ufuncs  # noqa: F401 - they fill the tables
from gpurt.tracing.array import Traced
from gpurt.tracing.trace import Trace

__all__ = ["Trace", "Traced"]
