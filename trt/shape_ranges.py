"""Paddle's shape-range file: protobuf text with the least, largest and commonest size of each tensor's axes."""

import functools
import json
import os
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from gpurt.support.errors import Error
from gpurt.support.files import write_atomically
from gpurt.support.specs import Profile

_LISTS = ("min_shape", "max_shape", "opt_shape", "min_value", "max_value", "opt_value")


@functools.cache
def _message_class() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="gpurt_ranges.proto", syntax="proto2")
    entry = file.message_type.add(name="Range")
    entry.field.add(name="name", number=1, label=field.LABEL_OPTIONAL, type=field.TYPE_STRING)
    for number, name in enumerate(_LISTS, 2):
        entry.field.add(name=name, number=number, label=field.LABEL_REPEATED, type=field.TYPE_INT64)
    file.message_type.add(name="Ranges").field.add(
        name="shape_range_info", number=1, label=field.LABEL_REPEATED, type=field.TYPE_MESSAGE, type_name=".Range"
    )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Ranges"))


def read_ranges(path: str | os.PathLike[str]) -> dict[str, Profile]:
    """Every tensor in the file. One that Paddle wrote has inner tensors too, of which gpurt has no need."""
    try:
        content = Path(os.path.expanduser(path)).read_bytes()
        message = text_format.Parse(content.decode(json.detect_encoding(content)), _message_class()())
        if not message.shape_range_info:
            raise ValueError("it is empty of ranges")
        return {each.name: Profile(each.min_shape, each.opt_shape, each.max_shape) for each in message.shape_range_info}
    except (OSError, ValueError, text_format.ParseError, Error) as error:
        raise Error(
            f"The shape-range file {os.fspath(path)!r} cannot be read: {str(error).rstrip('.')}. "
            "Collect it again with collect_shape_range_info."
        ) from error


class RangeRecorder:
    """Counts the sizes that inputs come in. Any number of threads may use it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        # It is written at exit, when the working folder may be another.
        self._path = Path(os.path.expanduser(path)).absolute()
        self._counts: dict[str, list[Counter[int]]] = {}
        self._lock = threading.Lock()

    def record(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """A profile has one rank, so a shape of another rank than the input's first is passed over."""
        with self._lock:
            for name, shape in shapes.items():
                axes = self._counts.setdefault(name, [Counter() for _ in shape])
                if len(axes) == len(shape):
                    for counts, size in zip(axes, shape, strict=True):
                        counts[int(size)] += 1

    def write(self) -> None:
        """Writes nothing until something is recorded: an empty file would pass for a finished collection."""
        with self._lock:
            message = _message_class()()
            for name, axes in self._counts.items():
                message.shape_range_info.add(
                    name=name,
                    min_shape=map(min, axes),
                    max_shape=map(max, axes),
                    opt_shape=[counts.most_common(1)[0][0] for counts in axes],
                )
            try:
                if self._counts:
                    write_atomically(Path(os.path.realpath(self._path)), text_format.MessageToString(message).encode())
            except OSError as error:
                raise Error(
                    f"The shape-range file {str(self._path)!r} cannot be written: {error}. Choose another path."
                ) from error
