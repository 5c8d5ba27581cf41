"""Symbolic arithmetic gives what Python's integers give, however it simplifies."""

import itertools
import operator
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpurt.graph import dims
from gpurt.graph.shapes.arithmetic import compile_dims
from gpurt.graph.shapes.conditions import Conditions

SYMBOLS = [dims.Symbol("a"), dims.Symbol("b"), dims.Symbol("element", is_element=True)]
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dims.floor_div, operator.floordiv),
    (dims.ceil_div, lambda a, b: (a + b - 1) // b),
    (dims.minimum, min),
    (dims.maximum, max),
    (dims.less, operator.lt),
    (dims.at_most, operator.le),
    (dims.equal, operator.eq),
    (lambda a, b: dims.select(dims.less(a, 3), a, b), lambda a, b: a if a < 3 else b),
]
TREES = st.recursive(
    st.sampled_from(SYMBOLS) | st.integers(-9, 9),
    lambda trees: st.tuples(st.sampled_from(OPERATIONS), trees, trees),
    max_leaves=10,
)


def fold(tree, leaf, side):
    if not isinstance(tree, tuple):
        return tree if isinstance(tree, int) else leaf(tree)
    return tree[0][side](fold(tree[1], leaf, side), fold(tree[2], leaf, side))


@settings(max_examples=1500, deadline=None, derandomize=True, database=None)
@given(TREES, st.integers(0, 40), st.integers(0, 5), st.integers(-20, 20))
def test_simplifying_never_changes_a_value(tree, a, b, element):
    values = dict(zip(SYMBOLS, (a, b, element), strict=True))
    try:
        expected = int(fold(tree, values.get, 1))
    except ZeroDivisionError:
        return
    dim = fold(tree, lambda symbol: symbol.dim, 0)
    low, high = dims.bounds(dim)
    assert low <= expected <= high
    assert dims.evaluate(dim, values) == expected
    assert compile_dims(SYMBOLS, [dim])(a, b, element) == [expected]


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from(OPERATIONS), st.integers(0, 6), st.integers(0, 40)), min_size=8), st.data())
def test_sizes_that_share_their_parts_are_compiled_together(steps, data):
    """Each step reads two earlier values, so that variables are used again while others are still needed."""
    given = data.draw(st.tuples(*[st.integers(1, 40)] * 3))
    sizes, values = [symbol.dim for symbol in SYMBOLS], list(given)
    for (symbolic, plain), near, far in steps:
        first, second = -1 - near % len(values), far % len(values)
        if symbolic is not operator.mul and values[second]:
            sizes.append(symbolic(sizes[first] + 1, sizes[second]))
            values.append(int(plain(values[first] + 1, values[second])))
    assert compile_dims(SYMBOLS, sizes[::-3])(*given) == values[::-3]


@pytest.mark.parametrize("are_at_hand", [False, True])
def test_conditions_follow_from_their_comparisons(are_at_hand):
    multiply, less, equal = (OPERATIONS[index] for index in (2, 7, 9))
    choice = (lambda a, b: dims.select(a, b, 1 - b), lambda a, b: b if a else 1 - b)
    sizes = [(multiply, factor, symbol) for symbol in SYMBOLS for factor in (1, 3, -2)]
    pairs = [pair for size in sizes for other in (*range(-4, 8), SYMBOLS[1]) for pair in [(size, other), (other, size)]]
    tests = [(comparison, *pair) for pair in pairs for comparison in (less, equal)]
    draw = random.Random(0).choice
    trees = tests + sizes
    for _ in range(300):
        trees.append((draw([choice, choice, *OPERATIONS[:3], *OPERATIONS[5:]]), draw(trees + sizes * 50), draw(tests)))
    symbolic = [fold(tree, lambda symbol: symbol.dim, 0) for tree in trees]
    conditions = Conditions(symbolic, {symbol.dim for symbol in SYMBOLS} if are_at_hand else ())
    compute = compile_dims(SYMBOLS, conditions.dims)
    for values in itertools.product(range(4), range(3), (-2, 0, 1)):
        leaf = dict(zip(SYMBOLS, values, strict=True)).get
        exceeds = bytes(map(operator.gt, compute(*values), conditions.limits.tolist()))
        assert conditions.decide(exceeds).tolist() == [fold(tree, leaf, 1) != 0 for tree in trees], values


def test_equal_sizes_reached_by_different_routes_compare_equal():
    size = SYMBOLS[0].dim
    halve = lambda side: (side + 2 - 3) // 2 + 1  # noqa: E731
    assert halve(halve(size)) == dims.ceil_div(size, 4)
    assert size * 1088 // (SYMBOLS[1].dim * 64) == size * 17 // SYMBOLS[1].dim
    assert size * 384 // (size * 12) == 32


def test_a_name_never_reaches_the_compiled_source():
    symbol = dims.Symbol("x):\n raise SystemExit #")
    assert compile_dims([symbol], [symbol.dim * 2 + 1])(4) == [9]


def test_a_slice_of_a_computed_size_never_widens_it():
    length = dims.Symbol("length")
    side = (length.dim - 1) // 32 + 1
    assert dims.broadcast(side, dims.minimum(side, 1)) == side
    wider = dims.broadcast(side, dims.minimum(length.dim, 3))
    assert dims.evaluate(wider, {length: 5}) == 3


def test_the_parts_of_a_cut_add_up_to_the_whole():
    size = SYMBOLS[0].dim
    for cut in (dims.minimum(size, 2), dims.minimum(dims.maximum(size - 2, 0), size)):
        assert dims.maximum(size - cut, 0) + cut == size
