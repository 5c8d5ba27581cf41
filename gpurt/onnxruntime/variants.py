"""A session's models: the whole one, and one for each choice of outputs and of overridden initializers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gpurt.build.loading import build
from gpurt.build.pruning import pruned
from gpurt.build.settings import Settings
from gpurt.build.stages import Built
from gpurt.model import Model
from gpurt.onnxruntime import errors
from gpurt.onnxruntime.source import Source
from gpurt.support.errors import Error

MOST_PRUNED = 16  # Further choices of outputs run the whole model.
MOST_OVERRIDDEN = 4  # Each has its own weights. The oldest makes way.


class Variants:
    def __init__(self, source: Source, settings: Settings) -> None:
        self._source, self._settings = source, settings
        with _loading():
            self.whole = _Family(build(source.read(), settings))
        self._overridden: dict[frozenset[str], _Family] = {}
        self._building = threading.Lock()

    def model_for(self, outputs: frozenset[str], fed: frozenset[str]) -> Model:
        """It is built at its first use, and gives at least those outputs."""
        family = self._overridden.get(fed) if fed else self.whole
        if family is not None and (model := family.pruned.get(outputs)) is not None:
            return model
        with self._building, _loading():
            if (family := family or self._overridden.get(fed)) is None:
                if len(self._overridden) == MOST_OVERRIDDEN:
                    del self._overridden[next(iter(self._overridden))]
                family = self._overridden[fed] = _Family(build(self._source.read(fed), self._settings))
            return family.model_for(outputs)


class _Family:
    def __init__(self, built: Built) -> None:
        self._built, self.model = built, Model(built)
        self.pruned = {frozenset(spec.name for spec in built.outputs): self.model}

    def model_for(self, outputs: frozenset[str]) -> Model:
        if outputs not in self.pruned and len(self.pruned) <= MOST_PRUNED:
            built = pruned(self._built, outputs)
            self.pruned[outputs] = self.model if built is self._built else Model(built)
        return self.pruned.get(outputs, self.model)


@contextmanager
def _loading() -> Iterator[None]:
    try:
        yield
    except errors.Status:
        raise
    except Error as error:
        is_invalid = any(words in str(error) for words in ("is not implemented", "valid ONNX graph"))
        raise (errors.InvalidGraph if is_invalid else errors.Fail)(str(error)) from error
