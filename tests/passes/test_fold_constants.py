"""What is computed at load stays within a budget."""

from gpurt.graph.facts import constant, facts
from tests.cases.builder import Builder
from tests.passes.running import optimized


def test_a_small_file_cannot_double_its_constants_without_end():
    g = Builder()
    x = g.constant([1.0])
    for _ in range(27):
        x = g.Concat(x, g.Neg(x), axis=0)
    graph = optimized(g.model(x))
    assert facts(graph.outputs[0]).shape == (2**27,)
    assert max(array.size for node in graph for array in map(constant, node.inputs) if array is not None) <= 2**24
