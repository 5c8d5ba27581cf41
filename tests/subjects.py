"""Fixtures that build small models."""

import pytest

import gpurt
from tests.cases.table import Case
from tests.comparison import reference_session


class Subject:
    """A model built for a test, with ONNX Runtime's answers for it."""

    def __init__(self, build, folder):
        self.path, self._builder = Case("subject", build, ()).save(folder)

    def load(self, device, **options):
        return gpurt.load(self.path, device=device, **options)

    def inputs(self, seed=0, **sizes):
        return list(self._builder.feeds(sizes, seed).values())

    def expected(self, *inputs):
        return reference_session(self.path).run(None, {f"x{index}": each for index, each in enumerate(inputs)})[0]


@pytest.fixture
def subject(tmp_path_factory):
    return lambda build: Subject(build, tmp_path_factory.mktemp("model"))


@pytest.fixture
def layers(subject):
    """Three kernels over [n, w, 8]."""

    def build(g):
        hidden = g.Tanh(g.MatMul(g.input("n", "w", 8), g.weight(8, 16)))
        return g.Softmax(g.MatMul(hidden, g.weight(16, 8)))

    return subject(build)
