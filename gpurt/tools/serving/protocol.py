"""Messages of the Open Inference Protocol, with Triton's extension for binary tensors."""

import json
import math
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from gpurt.runtime.stopping import stop_if_asked
from gpurt.support.errors import Error
from gpurt.support.specs import Spec
from gpurt.tools.serving import long_json
from gpurt.tools.serving.bodies import RefusalError
from gpurt.tools.serving.limits import Limits
from gpurt.tools.serving.outline import Arrays, Outline

VERSION = "1"  # A server has one version of its model.
DATATYPES = {
    np.dtype(np.bool_): "BOOL",
    **{np.dtype(f"{kind}{bits}"): f"{kind.upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{np.dtype(f"float{bits}"): f"FP{bits}" for bits in (16, 32, 64)},
    np.dtype(ml_dtypes.bfloat16): "BF16",
    np.dtype(object): "BYTES",
}
_JSON_TYPES: dict[str, set[type]]
_JSON_TYPES = {"b": {bool}, "i": {int}, "u": {int}, "f": {int, float}, "V": {int, float}, "O": {str}}
_JSON_NAMES = {str: "a string", list: "an array", dict: "an object", bool: "true or false", int: "a whole number"}
_UNSUPPORTED = ("classification", "shared_memory_region")  # To ignore these would be to answer another question.
_REQUIRED: Any = object()
_dumps = json.JSONEncoder(separators=(",", ":")).encode
_MOST_AXES = 32
_MOST_CONTAINERS = 500_000  # Each takes the collector's time, during which no thread runs.


@dataclass(frozen=True)
class Inference:
    inputs: Arrays
    outputs: dict[str, bool]  # Whether each one that is wanted is to be binary.
    id: str | None


def _datatype(spec: Spec) -> str:
    if spec.dtype is None or spec.dtype not in DATATYPES:
        raise Error(f"The Open Inference Protocol has no datatype for {spec}. Export the model with plain tensors.")
    return DATATYPES[spec.dtype]


def model_metadata(name: str, outline: Outline) -> dict[str, Any]:
    def describe(spec: Spec) -> dict[str, Any]:
        shape = [-1] if spec.shape is None else [size if isinstance(size, int) else -1 for size in spec.shape]
        return {"name": spec.name, "datatype": _datatype(spec), "shape": shape}

    inputs, outputs = list(map(describe, outline.inputs)), list(map(describe, outline.outputs))
    return {"name": name, "versions": [VERSION], "platform": "gpurt", "inputs": inputs, "outputs": outputs}


def _field(holder: Any, where: str, key: str, kind: type, default: Any = _REQUIRED) -> Any:
    if not isinstance(holder, dict):
        raise Error(f"Expected {where} to be a JSON object, but found {reprlib.repr(holder)}.")
    if holder.get(key) is None:
        if default is _REQUIRED:
            raise Error(f'Expected "{key}" in {where}, but found none.')
        return default
    if type(holder[key]) is not kind:
        raise Error(f'Expected "{key}" of {where} to be {_JSON_NAMES[kind]}, but found {reprlib.repr(holder[key])}.')
    return holder[key]


def _parameters(holder: Any, where: str) -> dict[str, Any]:
    parameters = _field(holder, where, "parameters", dict, {})
    for key in _UNSUPPORTED:
        if parameters.get(key):
            raise Error(f'This server does not support the parameter "{key}". Leave it out of {where}.')
    return parameters


def _name(entry: Any, role: str, known: dict[str, Spec], seen: dict[str, Any]) -> str:
    name = _field(entry, f"each {role}", "name", str)
    if name not in known:
        raise Error(f"No {role} is named {reprlib.repr(name)}. The model's {role}s are {list(known)}.")
    if name in seen:
        raise Error(f"The {role} {name!r} is named twice. Name it once.")
    return name


def decode(body: bytes, header_length: int | None, outline: Outline, limits: Limits) -> Inference:
    """Raises an `Error` for whatever the protocol, or the model's types and shapes, do not allow."""
    if header_length is not None and header_length > len(body):
        raise Error(f"Inference-Header-Content-Length is {header_length}, but the body has only {len(body)} bytes.")
    if header_length == 0:
        return _decode_raw(body, outline)
    split = len(body) if header_length is None else header_length
    if split > limits.max_json_bytes:
        raise _too_much_json("request", limits.max_json_bytes, 'Send large tensors as binary, with "binary_data_size"')
    if split > _MOST_CONTAINERS and body.count(b"[", 0, split) + body.count(b"{", 0, split) > _MOST_CONTAINERS:
        raise RefusalError(
            413, f"The JSON has over {_MOST_CONTAINERS:,} brackets. Send each tensor flat, or as binary."
        )
    try:
        request = long_json.loads(body[:split])
    except (ValueError, RecursionError) as error:
        raise Error(
            f"Expected JSON, but: {error}. If binary data follows it, set Inference-Header-Content-Length."
        ) from None
    rest, specs = memoryview(body)[split:], {spec.name: spec for spec in outline.inputs}
    inputs: Arrays = {}
    for entry in _field(request, "the request", "inputs", list):
        name = _name(entry, "input", specs, inputs)
        inputs[name], rest = _tensor(entry, specs[name], rest, limits.max_request_bytes)
    if rest:
        raise Error(f'{len(rest)} bytes are left after the last input. Check each "binary_data_size".')
    signature = outline.signature()
    signature.check_shapes([array.shape for array in signature.arrange((), inputs)])
    binary = _field(_parameters(request, "the request"), "the parameters", "binary_data_output", bool, False)
    specs = {spec.name: spec for spec in outline.outputs}
    outputs: dict[str, bool] = {}
    for entry in _field(request, "the request", "outputs", list, []):
        where = f"the output {(name := _name(entry, 'output', specs, outputs))!r}"
        outputs[name] = _field(_parameters(entry, where), where, "binary_data", bool, binary)
    return Inference(inputs, outputs or dict.fromkeys(specs, binary), _field(request, "the request", "id", str, None))


def _too_much_json(side: str, limit: int, remedy: str) -> Error:
    return RefusalError(413, f"The {side} has over {limit:,} bytes of JSON. {remedy}, or raise --max-json-mb.")


def _decode_raw(body: bytes, outline: Outline) -> Inference:
    """The body is the model's only input, and its length settles the one open size. A batch is taken to be 1."""
    remedy = "Send JSON before the data, and its length as Inference-Header-Content-Length."
    if len(outline.inputs) != 1:
        raise Error(f"A raw request needs a model with one input, but this has {len(outline.inputs)}. {remedy}")
    (spec,) = outline.inputs
    dtype, where, sizes = np.dtype(spec.dtype), f"the input {spec}", outline.input_sizes[spec.name]
    shape = [-1] if sizes is None else [size if isinstance(size, int) else -1 for size in sizes]
    if shape.count(-1) > 1 and shape[0] == -1:
        shape[0] = 1
    if shape.count(-1) > 1:
        raise Error(f"A raw request's length can settle only one size, but {where} has more. {remedy}")
    if dtype.kind == "O":
        body = len(body).to_bytes(4, "little") + body
    count, known = 1 if dtype.kind == "O" else len(body) // dtype.itemsize, abs(math.prod(shape))
    if count != known and not (-1 in shape and known and count % known == 0):
        raise Error(f"Expected a body that fills {where}, but found {len(body)} bytes.")
    array = _from_binary(memoryview(body), dtype, count, where)
    array = array.reshape([count // (known or 1) if size == -1 else size for size in shape])
    outline.signature().check_shapes([array.shape])
    return Inference({spec.name: array}, dict.fromkeys((each.name for each in outline.outputs), True), None)


def _tensor(entry: Any, spec: Spec, rest: memoryview, most_elements: int) -> tuple[np.ndarray, memoryview]:
    where, dtype = f"the input {spec.name!r}", np.dtype(spec.dtype)
    if (datatype := _field(entry, where, "datatype", str)) != _datatype(spec):
        raise Error(f"Expected the datatype {_datatype(spec)} for {where}, but found {reprlib.repr(datatype)}.")
    shape = _field(entry, where, "shape", list)
    if len(shape) > _MOST_AXES or any(type(size) is not int or size < 0 for size in shape):
        raise Error(f"Expected the shape of {where} to be sizes of 0 or more, but found {reprlib.repr(shape)}.")
    if math.prod(filter(None, shape)) > most_elements:  # Even an empty tensor, as outputs can take its other sizes.
        raise Error(f"The shape of {where} is larger than any request may be. Check it.")
    size = _field(_parameters(entry, where), where, "binary_data_size", int, None)
    if size is None:
        array = _from_json(_field(entry, where, "data", list), dtype, shape, where)
    elif entry.get("data") is not None:
        raise Error(f'Both "data" and "binary_data_size" were given for {where}. Give one.')
    elif not 0 <= size <= len(rest):
        raise Error(f'The "binary_data_size" of {where} is {reprlib.repr(size)}, but {len(rest)} bytes are left.')
    else:
        array, rest = _from_binary(rest[:size], dtype, math.prod(shape), where), rest[size:]
    if array.size != math.prod(shape):
        raise Error(f"Expected {math.prod(shape)} elements for {where} of shape {shape}, but found {array.size}.")
    return array.reshape(shape), rest


def _from_json(data: list[Any], dtype: np.dtype, shape: list[int], where: str) -> np.ndarray:
    if data and type(data[0]) is list:
        nested, data = data, [data]
        for size in shape:
            if any(type(each) is not list or len(each) != size for each in data):
                raise Error(f"Expected the data of {where} flat, or nested as {shape}: found {reprlib.repr(nested)}.")
            data = [element for each in data for element in each]
    return np.concatenate([np.empty(0, dtype), *(_elements(piece, dtype, where) for piece in long_json.pieces(data))])


def _elements(data: list[Any], dtype: np.dtype, where: str) -> np.ndarray:
    allowed = _JSON_TYPES[dtype.kind]
    if not set(map(type, data)) <= allowed:
        wrong = next(element for element in data if type(element) not in allowed)
        raise Error(f"Expected {DATATYPES[dtype]} elements in {where}, but found {reprlib.repr(wrong)}.")
    try:
        if dtype.kind == "O":
            "".join(data).encode()  # JSON can spell half of a surrogate pair.
        with np.errstate(over="ignore"):
            return np.array(data, np.float64 if float in allowed else dtype).astype(dtype, copy=False)
    except (OverflowError, UnicodeError):
        raise Error(f"An element of {where} is outside the range of {DATATYPES[dtype]}.") from None


def _from_binary(data: memoryview, dtype: np.dtype, count: int, where: str) -> np.ndarray:
    if dtype.kind != "O":
        if len(data) != count * dtype.itemsize:
            raise Error(f"Expected {count * dtype.itemsize} bytes for the shape of {where}, but found {len(data)}.")
        if dtype.kind == "b":
            return np.frombuffer(data, np.uint8) != 0
        return np.require(np.frombuffer(data, dtype), requirements="A")
    texts: list[str] = []
    while data:
        stop_if_asked()
        end = 4 + int.from_bytes(data[:4], "little")
        if end > len(data) or len(texts) == count:
            raise Error(f"Expected {count} elements in {where}, each a 4-byte length and then that many bytes.")
        try:
            texts.append(str(data[4:end], "utf-8"))
        except UnicodeDecodeError:
            raise Error(f"Element {len(texts)} of {where} is not UTF-8, as a model's strings must be.") from None
        data = data[end:]
    return np.array(texts, dtype=object)


def encode(name: str, request: Inference, outputs: Arrays, most_json: int) -> tuple[bytes, int | None]:
    """The body of the reply, and the length of its JSON if binary data follows."""
    blobs: list[bytes] = []
    parts, length = [], 0
    for text in _reply(name, request, outputs, blobs):
        parts.append(text.encode())
        if (length := length + len(text)) > most_json:
            raise _too_much_json("reply", most_json, 'Ask for binary tensors, with the parameter "binary_data_output"')
    return b"".join([*parts, *blobs]), length if blobs else None


def _reply(name: str, request: Inference, outputs: Arrays, blobs: list[bytes]) -> Iterator[str]:
    """Its JSON in pieces, all ASCII. Binary tensors are added to `blobs`."""
    reply = {"model_name": name, "model_version": VERSION, **({} if request.id is None else {"id": request.id})}
    yield f'{_dumps(reply)[:-1]},"outputs":['
    for index, (output, is_binary) in enumerate(request.outputs.items()):
        array = outputs[output]
        is_text = array.dtype.kind in "OSUT"
        entry = {"name": output, "datatype": "BYTES" if is_text else DATATYPES[array.dtype], "shape": array.shape}
        yield "," * bool(index) + _dumps(entry)[:-1]
        if is_binary:
            blobs.append(_length_prefixed(array) if is_text else array.tobytes())
            yield f',"parameters":{{"binary_data_size":{len(blobs[-1])}}}}}'
            continue
        yield ',"data":['
        for number, piece in enumerate(long_json.pieces(array.ravel())):
            if is_text:  # Each may be long.
                texts = (_dumps(x.decode() if isinstance(x, bytes) else x) for x in piece)
                yield from ("," * bool(number or place) + text for place, text in enumerate(texts))
            else:
                yield "," * bool(number) + _dumps(piece.tolist())[1:-1]
        yield "]}"
    yield "]}"


def _length_prefixed(array: np.ndarray) -> bytes:
    texts = ([x if isinstance(x, bytes) else x.encode() for x in piece] for piece in long_json.pieces(array.ravel()))
    return b"".join(b"".join(len(x).to_bytes(4, "little") + x for x in piece) for piece in texts)
