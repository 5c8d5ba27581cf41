"""The quick run. `python -m tests.fuzz` is the long one."""

from collections import Counter

import pytest

from tests.fuzz.compare import check_graph
from tests.fuzz.verdict import AGREES


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_numpy(first):
    runs = sum(map(check_graph, range(first, first + 50)), Counter())
    assert runs[AGREES] > 0.7 * runs.total()


@pytest.mark.parametrize("seed", range(4))
def test_cuda(seed, cuda):
    assert check_graph(seed, cuda, fusions=[True])[AGREES]
