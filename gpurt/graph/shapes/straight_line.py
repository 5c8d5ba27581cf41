"""Turns assignments, each to a name of its own, into a function that CPython runs quickly.

A value that is read once is written where it is read. The others share as few variables as they can, since every use
of a variable after the 256th takes one more instruction.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from gpurt.graph.shapes.numbers import scaled

_NAME = re.compile(r"\b(n\d+)")
_EXTREME = re.compile(r"(\w+) if \1 ([<>]) (\w+) else \3")
_LONGEST_TUPLE = 30  # CPython builds a longer one by appending each item.
_LONGEST_INLINED = 200  # Characters. The parser refuses deep nesting.


def compile_lines(parameters: Sequence[str], lines: Sequence[str], results: Sequence[str]) -> Callable[..., list[int]]:
    """Each line is `n7 = ...`, with no effect but its value."""
    runs = (", ".join(results[start : start + _LONGEST_TUPLE]) for start in range(0, len(results), _LONGEST_TUPLE))
    assignments = [*(line.split(" = ") for line in lines), ["n", f"[{', '.join(f'*({run},)' for run in runs)}]"]]
    namespace: dict[str, Callable[..., list[int]]] = {}
    body = _with_shared_variables(list(_inlined(assignments)))
    exec("\n    ".join([f"def sizes({', '.join(parameters)}):", *body]), {"scaled": scaled}, namespace)
    return namespace["sizes"]


def _inlined(assignments: Sequence[Sequence[str]]) -> Iterator[tuple[str, list[str]]]:
    """The code comes in pieces, of which every second one is a name."""
    reads = Counter(name for _, code in assignments for name in _NAME.findall(code))
    waiting: dict[str, str] = {}
    for name, given in assignments:
        code = "".join([waiting.pop(piece, piece) for piece in _NAME.split(given)])
        if reads[name] == 1 and len(code) <= _LONGEST_INLINED:
            waiting[name] = f"({code})"
        else:
            yield name, _NAME.split(code)


def _with_shared_variables(assignments: Sequence[tuple[str, list[str]]]) -> Iterator[str]:
    last_reads = {read: index for index, (_, pieces) in enumerate(assignments) for read in pieces[1::2]}
    variables: dict[str, str] = {}
    free: list[str] = []
    for index, (name, pieces) in enumerate(assignments):
        code = "".join([variables.get(piece, piece) for piece in pieces])
        free += [variables[read] for read in dict.fromkeys(pieces[1::2]) if last_reads[read] == index]
        target = variables[name] = free.pop() if free else f"v{index}"
        if index == len(assignments) - 1:
            yield f"return {code}"
        elif (extreme := _EXTREME.fullmatch(code)) and target in extreme.group(1, 3):
            other = extreme[3] if target == extreme[1] else extreme[1]
            yield f"if {other} {extreme[2]} {target}: {target} = {other}"
        else:
            yield f"{target} = {code}"
