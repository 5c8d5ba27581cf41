"""Open sizes that an exporter names by a formula of others, such as `past + length`."""

import ast
import operator
from collections.abc import Mapping

_LONGEST = 200
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv}


def size_from(name: str, sizes: Mapping[str, int]) -> int | None:
    """None unless the sizes settle it. The name is parsed, and never run."""

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(known):
                return sizes[known]
            case ast.BinOp(left, operation, right):
                return _OPERATORS[type(operation)](value(left), value(right))
        raise ValueError

    if name in sizes or len(name) > _LONGEST:
        return sizes.get(name)
    try:
        size = value(ast.parse(name.strip(), mode="eval").body)
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return None
    return size if size >= 0 else None
