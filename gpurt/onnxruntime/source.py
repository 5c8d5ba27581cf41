"""The model that a session was given, with the changes that its options and feeds ask for."""

import os
from collections.abc import Collection
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from gpurt.build.stages import ModelFiles
from gpurt.frontends import Imported, hub, read_bytes, read_file, read_proto, wire
from gpurt.frontends.formats import Format, file_state, identify, map_file
from gpurt.frontends.onnx.bulk import without_bulk
from gpurt.graph import standard
from gpurt.onnxruntime import errors
from gpurt.onnxruntime.description import inputs_of
from gpurt.onnxruntime.options import SessionOptions
from gpurt.support.errors import Error
from gpurt.support.files import draft_of
from gpurt.support.mapped import forget_pages

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class Source:
    def __init__(self, given: str | bytes, options: SessionOptions) -> None:
        self._options = options
        self._content = given if isinstance(given, bytes) else None
        self._path = None if isinstance(given, bytes) else _find(given)
        self._is_from_file = self._content is None
        self._state = self._path and file_state(self._path)
        if self._path is None and (folder := options._entries.get(_DATA_FOLDER)):
            self._path = Path(folder, "The model buffer")

    def header(self) -> onnx.ModelProto:
        """The model without its large weights."""
        label = str(self._path or "The model buffer")
        content = self._bytes()
        try:
            if identify(content, label) is not Format.ONNX:
                raise Error(f"{label}: expected an ONNX model, found a Paddle program. Use gpurt.load.")
            wire.require_few_nodes(content, wire.ONNX, label)
            model = onnx.ModelProto.FromString(without_bulk(content)[0])
        except DecodeError as error:
            raise errors.InvalidProtobuf(f"{label} is cut or damaged. Download or export it again.") from error
        except Error as error:
            raise (errors.InvalidProtobuf if content else errors.InvalidArgument)(str(error)) from error
        if self._content is None and inputs_of(model)[1]:
            self._content = bytes(content)  # An override reads it again, when the file may be gone.
        forget_pages(content)
        self._fix_sizes(model)
        return model

    def read(self, fed: Collection[str] = ()) -> ModelFiles | Imported:
        """The initializers in `fed` become inputs."""
        options = self._options
        if not (
            fed or options._sizes_by_name or options._sizes_by_denotation or options._initializers or options._files
        ):
            if self._path is None:
                return read_bytes(bytes(self._content or b""))
            if self._is_from_file:
                return ModelFiles(self._path)
        model = onnx.ModelProto.FromString(self._bytes())
        self._fix_sizes(model)
        for index, tensor in reversed(list(enumerate(model.graph.initializer))):
            if tensor.name in fed:
                del model.graph.initializer[index]
            else:
                self._supply(tensor)
        if fed and self._state and any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer)):
            self._require_unchanged()
        return read_proto(model, self._path)

    def save(self, destination: str) -> None:
        """Applications load this file next time. gpurt's own optimised form is in its cache."""
        if destination.lower().endswith(".ort"):
            raise errors.NotImplemented("gpurt does not write the ORT format. End optimized_model_filepath in .onnx.")
        read = self.read()
        model = (read_file(read.program) if isinstance(read, ModelFiles) else read).take()
        with draft_of(Path(destination), "model.onnx") as draft:
            standard.save(model, draft)

    def _bytes(self) -> memoryview:
        if self._content is not None:
            return memoryview(self._content)
        assert self._path is not None
        return map_file(self._path)

    def _require_unchanged(self) -> None:
        if self._path is None or not self._path.is_file() or file_state(self._path) != self._state:
            raise Error(f"{self._path} has changed, and an override must read its weights again. Make a new session.")

    def _fix_sizes(self, model: onnx.ModelProto) -> None:
        by_name, by_denotation = self._options._sizes_by_name, self._options._sizes_by_denotation
        for value in model.graph.input if by_name or by_denotation else ():
            for dim in value.type.tensor_type.shape.dim:
                size = by_name.get(dim.dim_param, by_denotation.get(dim.denotation.lower()))
                if size is not None and dim.HasField("dim_value") and dim.dim_value != size:
                    raise errors.InvalidArgument(f"{value.name!r} has size {dim.dim_value} where {size} was asked for.")
                if size is not None:
                    dim.dim_value = size

    def _supply(self, tensor: onnx.TensorProto) -> None:
        """Gives an initializer the elements that the options hold for it, if any."""
        place = {each.key: each.value for each in tensor.external_data}
        if (array := self._options._initializers.get(tensor.name)) is not None:
            given = onnx.numpy_helper.from_array(array, tensor.name)
            if (given.data_type, given.dims) != (tensor.data_type, tensor.dims):
                raise Error(
                    f"Expected the type and the shape {list(tensor.dims)} of the initializer {tensor.name!r}, "
                    f"but the options hold {array.dtype} {list(array.shape)}. Convert it first."
                )
            tensor.CopyFrom(given)
        elif (file := self._options._files.get(place.get("location", ""))) is not None:
            start = int(place.get("offset", 0))
            tensor.raw_data = file[start : start + int(place.get("length", len(file)))]
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]


def _find(name: str) -> Path:
    if name.startswith(hub.SCHEME):
        return hub.download(name)
    if os.path.isdir(name):
        raise errors.InvalidProtobuf(f"{name}: expected a model's file, found a folder. Name the .onnx file in it.")
    if not os.path.isfile(name):
        raise errors.NoSuchFile(f"{name}: expected a model, but the file doesn't exist. Check the path.")
    return Path(name).absolute()
