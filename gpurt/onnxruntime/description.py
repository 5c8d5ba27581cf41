"""What a session tells of its model."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx

from gpurt.onnxruntime.element_types import tensor_string, type_string
from gpurt.support.specs import Spec

_FIRST_WITH_DEFAULTS = 4  # Before this IR version every initializer was listed as an input, and stayed constant.


@dataclass(frozen=True, repr=False)
class NodeArg:
    """An input or an output. An open size in its `shape` is a name, or None."""

    name: str
    type: str
    _sizes: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        return list(self._sizes)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass(frozen=True)
class ModelMetadata:
    """The file's own description of itself."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def metadata_of(model: onnx.ModelProto) -> ModelMetadata:
    version = model.model_version if model.HasField("model_version") else 2**63 - 1
    properties = {each.key: each.value for each in model.metadata_props}
    graph = model.graph
    return ModelMetadata(
        model.producer_name, graph.name, graph.doc_string, model.domain, model.doc_string, version, properties
    )


def inputs_of(model: onnx.ModelProto) -> tuple[list[NodeArg], list[NodeArg]]:
    """Those that must be fed, and those with an initializer that a feed may override."""
    initialized = {tensor.name for tensor in model.graph.initializer}
    declared = list(map(_declared, model.graph.input))
    overridable = [each for each in declared if each.name in initialized and model.ir_version >= _FIRST_WITH_DEFAULTS]
    return [each for each in declared if each.name not in initialized], overridable


def outputs_of(model: onnx.ModelProto, inferred: Sequence[Spec]) -> list[NodeArg]:
    """As declared, but with the sizes that are known to be fixed."""
    outputs = []
    for value, spec in zip(model.graph.output, inferred, strict=True):
        declared = _declared(value)
        sizes = declared._sizes
        if spec.shape is not None and spec.dtype is not None:
            named = sizes if len(sizes) == len(spec.shape) else [None] * len(spec.shape)
            sizes = tuple(size if isinstance(size, int) else name for size, name in zip(spec.shape, named, strict=True))
        kind = declared.type if value.type.WhichOneof("value") or spec.dtype is None else tensor_string(spec.dtype)
        outputs.append(NodeArg(value.name, kind, sizes))
    return outputs


def _declared(value: onnx.ValueInfoProto) -> NodeArg:
    held = value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
    sizes = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in held.tensor_type.shape.dim
    )
    return NodeArg(value.name, type_string(value.type), sizes)
