"""The first stage of a build: a model as a frontend gave it."""

import onnx_ir as ir

from gpurt.graph.shapes.declared import DeclaredSizes, declared_spec
from gpurt.support.specs import Spec


class Imported:
    """No pass has run on it. Passes rewrite a graph in place, so it can be lowered only once."""

    def __init__(self, model: ir.Model, sizes: DeclaredSizes) -> None:
        self._model: ir.Model | None = model
        self.sizes = sizes

    @property
    def model(self) -> ir.Model:
        if self._model is None:
            raise RuntimeError("This model has been lowered already. Read it again.")
        return self._model

    @property
    def graph(self) -> ir.Graph:
        return self.model.graph

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return tuple(map(declared_spec, self.graph.inputs))

    @property
    def outputs(self) -> tuple[Spec, ...]:
        return tuple(map(declared_spec, self.graph.outputs))

    def take(self) -> ir.Model:
        """Hands the model over to be rewritten."""
        model, self._model = self.model, None
        return model
