"""Seeded random graphs and sizes."""

import graphlib
import itertools
import random

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from gpurt.graph import dims
from gpurt.graph.extract import extract
from gpurt.graph.facts import INT64, Facts
from gpurt.graph.shapes.inference import OPSET
from gpurt.trt import TensorRtOptions
from gpurt.trt.partition import Partition
from gpurt.trt.ranges import Box
from tests.comparison import reference_session
from tests.trt.subject import optimized

OPS = ["Tanh", "Softsign", "Neg", "Add", "Mul", "Sub"]


def tangle(seed, count):
    """Elementwise ops with edges that skip far ahead, so that a careless partition has a cycle."""

    def build(g):
        chance, values, unread = random.Random(seed), [g.input("n", 8)], set()
        for _ in range(count):
            op_type = chance.choice(OPS)
            inputs = [chance.choice(values[-3:]), chance.choice(values)][: 1 + (OPS.index(op_type) > 2)]
            values.append(getattr(g, op_type)(*inputs))
            unread = unread - set(inputs) | {values[-1]}
        return sorted(unread)

    return build


def resizing(seed):
    """Each change of size is followed by a Softsign, at which a subgraph can be made to end."""

    def build(g):
        chance, x = random.Random(seed), g.input("n", 1, "h", "w")
        changes = [
            lambda y: g.Conv(y, g.weight(1, 1, 3, 3), strides=[chance.randint(1, 3), 2], pads=[1, 1, 1, 1]),
            lambda y: g.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2], pads=[1, 1, 0, 0], ceil_mode=1),
            lambda y: g.Resize(y, None, [1.0, 1.0, 1.7, 2.0]),
            lambda y: g.Slice(y, [0], [5], [chance.choice([2, 3])]),
            lambda y: g.Concat(y, y, axis=chance.choice([0, 2, 3])),
            lambda y: g.Transpose(y, perm=[3, 1, 0, 2]),
            lambda y: g.Reshape(y, [0, 1, 1, -1]),
            lambda y: g.Pad(y, g.Concat([0] * 6, g.Mod(g.Neg(g.Shape(y, start=2)), [4, 4]), axis=0)),
            lambda y: g.Slice(g.normal(1, 1, 2, 15), g.Shape(x, start=3), [15], [3]),
        ]
        results = [x]
        for change in chance.choices(changes, k=5):
            results.append(g.Softsign(change(results[-1])))
        return results[1:]

    return build


@pytest.mark.parametrize("seed", range(40))
def test_partitions_are_acyclic_and_cannot_be_merged(subject, seed):
    graph = optimized(subject(tangle(seed, 30)).path)
    excluded = random.Random(seed).sample(OPS, 1 + seed % 2)
    partition = Partition(graph, TensorRtOptions(min_subgraph_size=1 + seed % 3, excluded_ops=excluded))
    subgraphs = [subgraph.nodes for subgraph in partition.subgraphs()]

    def is_acyclic(groups):
        unit = {node: node for node in graph} | {node: group for group in groups for node in group}
        sorter = graphlib.TopologicalSorter()
        for node in graph:
            sorter.add(unit[node], *{unit[source] for source in node.predecessors()} - {unit[node]})
        try:
            return bool(list(sorter.static_order()))
        except graphlib.CycleError:
            return False

    assert is_acyclic(subgraphs)
    assert all(len(nodes) >= 1 + seed % 3 for nodes in subgraphs)
    assert not any(node.op_type in excluded for nodes in subgraphs for node in nodes)
    for first, second in itertools.combinations(subgraphs, 2):
        assert not is_acyclic([first + second, *(each for each in subgraphs if each not in (first, second))])
    position = {node: index for index, node in enumerate(partition.order())}
    assert all(position[source] < position[node] for node in graph for source in node.predecessors())


@pytest.mark.parametrize("seed", range(6))
def test_partitions_keep_results(full, subject, warnings, seed):
    model = subject(tangle(seed, 12))
    executor = model.load(model.profile(n=(1, 2, 5)), excluded_ops={OPS[seed]})
    full.profiles_run.clear()
    for turn, rows in enumerate((1, 5, 5, 5)):
        model.check(executor, seed=turn, n=rows)
    assert len(full.profiles_run) == 4 * len(executor.report.engines) > 0 and warnings() == []


@pytest.mark.parametrize("seed", range(30))
def test_inner_shapes_lie_in_their_derived_ranges(subject, seed):
    model, chance = subject(resizing(seed)), random.Random(seed)
    limits = {name: sorted(chance.choices(range(1, top), k=3)) for name, top in (("n", 4), ("h", 14), ("w", 14))}
    graph = optimized(model.path)
    box = Box.of(graph, model.profile(**limits))
    ranges = [box.range_of(value.meta["facts"].shape, is_shape=True) for value in graph.outputs]
    session = reference_session(model.path)
    for sizes in itertools.product(*(range(low, high + 1) for low, _, high in limits.values())):
        results = session.run(None, model.builder.feeds(dict(zip(limits, sizes, strict=True))))
        for derived, result in zip(ranges, results, strict=True):
            assert derived.holds(result.shape) and derived.holds(derived.opt), (sizes, derived, result.shape)


def arithmetic(chance, depth):
    """A random formula, as a function that takes symbolic sizes and plain numbers alike."""
    if depth == 0:
        number = chance.randint(-3, 7)
        return chance.choice([lambda a, b: a, lambda a, b: b, lambda a, b: a - b, lambda a, b: number])
    left, right, divisor = arithmetic(chance, depth - 1), arithmetic(chance, depth - 1), chance.randint(2, 5)
    combine = chance.choice(
        [
            *(lambda x, y: x + y, lambda x, y: x * y, lambda x, y: x // divisor - y, lambda x, y: x % divisor + y),
            *(dims.minimum, dims.maximum, dims.less, dims.equal),
            lambda x, y: x // dims.maximum(y, 1),
            lambda x, y: dims.select(dims.less(x, 2), y, x),
        ]
    )
    return lambda a, b: combine(left(a, b), right(a, b))


@pytest.mark.parametrize("top", [9, 10**6])
def test_intervals_hold_every_value(top):
    chance, (a, b) = random.Random(top), (dims.Symbol(name) for name in "ab")
    for _ in range(300):
        formula = arithmetic(chance, 3)
        limits = {symbol: tuple(sorted(chance.choices(range(top), k=3))) for symbol in (a, b)}
        low, high = Box(limits).interval(formula(a.dim, b.dim))
        tried = [[*each, *(chance.randint(each[0], each[2]) for _ in range(5))] for each in limits.values()]
        assert all(low <= formula(*sizes) <= high for sizes in itertools.product(*tried))


def test_the_range_of_an_area_is_tight():
    h, w = (dims.Symbol(name) for name in "hw")
    assert Box({h: (3, 5, 10), w: (4, 5, 20)}).interval((h.dim - 2) * (w.dim - 2)) == (2, 144)


def test_shape_arithmetic_is_spelled_as_it_is_computed():
    chance, (a, b) = random.Random(0), (dims.Symbol(name).dim for name in "ab")
    formulas = [arithmetic(chance, 3) for _ in range(60)]
    x, sizes = ir.Value(name="x"), ir.Value(name="sizes")
    node = ir.node("Identity", [sizes])
    anchor = ir.node("Identity", [x])
    ir.Graph([x, sizes], [], nodes=[anchor, node]).meta[OPSET] = 23
    x.meta["facts"] = anchor.outputs[0].meta["facts"] = Facts(INT64, (a, b))
    content = np.array([formula(a, b) for formula in formulas], object)
    sizes.meta["facts"], node.outputs[0].meta["facts"] = Facts(INT64, (60,), content), Facts(INT64, (60,))
    written = extract([anchor, node], node.outputs)
    onnx.checker.check_model(written.model, full_check=True)
    session = reference_session(written.model.SerializeToString())
    for shape in itertools.product(range(1, 8), repeat=2):
        (found,) = session.run(None, {"x0": np.zeros(shape, np.int64)})
        assert found.tolist() == [formula(*shape) for formula in formulas]
