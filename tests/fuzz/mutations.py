"""Damage for the file fuzzer. Each function takes a file's bytes and a `random.Random`, and gives other bytes."""

import copy
import io
import json
import math
import zipfile
from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gpurt.frontends.paddle.formats.messages import ProgramDesc, Properties, TensorDesc

INTEGERS = (0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 65, -1, -1, -2, -7, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63))
FLOATS = (0.0, -1.0, 0.5, 3.0, 1e-30, 1e30, math.inf, -math.inf, math.nan)
TEXTS = ("", " ", "../outside", "/absolute", "a\0b", "名", "*/ }\n", "%s{0}", "x" * 300)
OPS = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})


def damage_bytes(content, random):
    data = bytearray(content)
    for _ in range(random.choice((1, 1, 1, 2, 5))):
        start = random.randrange(len(data) + 1)
        end = start + random.choice((1, 2, 4, 8, 40))
        match random.choice(("bit", "bit", "bit", "noise", "noise", "ones", "drop", "repeat", "cut")):
            case "bit":
                data[start : start + 1] = [byte ^ 1 << random.randrange(8) for byte in data[start : start + 1]]
            case "noise":
                data[start:end] = random.randbytes(len(data[start:end]))
            case "ones":
                data[start:end] = b"\xff" * len(data[start:end])
            case "drop":
                del data[start:end]
            case "repeat":
                data[start:start] = data[start:end]
            case "cut":
                del data[start:]
    return bytes(data)


def _other(value, peers, random):
    """Another value of the same type. `peers` are those that the file has in such places."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return random.choice([*INTEGERS, *[value + 1, value - 1, random.choice(peers)] * 4])
    if isinstance(value, float):
        return random.choice(FLOATS)
    if random.random() < 0.7:
        return random.choice(peers)
    return random.choice(TEXTS) if isinstance(value, str) else random.choice(TEXTS).encode() + random.randbytes(1)


def _change_list(items, random):
    first, second = random.randrange(len(items)), random.randrange(len(items))
    match random.choice(("drop", "drop", "repeat", "swap", "swap", "clear", "many")):
        case "drop":
            del items[first]
        case "repeat":
            items.insert(second, copy.deepcopy(items[first]))
        case "swap":
            items[first], items[second] = items[second], items[first]
        case "clear":
            items.clear()
        case "many":
            items += [copy.deepcopy(items[first]) for _ in range(70)]


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _messages(inner)


def _change_field(root, random):
    """Each kind of field is as likely as another, so that many names do not drown the few sizes and types."""
    kinds = {}
    for message in _messages(root):
        if getattr(message, "name", "") not in ("op_callstack", "op_namescope", "op_role", "op_role_var", "op_device"):
            for field, value in message.ListFields():
                kinds.setdefault(field.full_name, []).append((message, field, value))
    if not kinds:
        return
    places = kinds[random.choice(sorted(kinds))]
    message, field, value = random.choice(places)
    is_list = not isinstance(value, str | bytes | int | float) and not hasattr(value, "ListFields")
    try:
        if is_list:
            items = [copy.deepcopy(item) for item in value]
            if field.message_type is None and random.random() < 0.7:
                index = random.randrange(len(items))
                items[index] = _other(items[index], [item for *_, others in places for item in others], random)
            else:
                _change_list(items, random)
            del value[:]
            value.extend(items)
        elif field.message_type is not None or random.random() < 0.1:
            message.ClearField(field.name)
        else:
            setattr(message, field.name, _other(value, [other for *_, other in places], random))
    except ValueError:  # The number does not fit the field.
        _change_field(root, random)


def _change_onnx_graph(model, random):
    """Changes that leave each message well formed, and so reach the passes and the ops."""
    parts = list(_messages(model))
    nodes = [each for each in parts if isinstance(each, onnx.NodeProto)]
    tensors = [each for each in parts if isinstance(each, onnx.TensorProto) and each.raw_data]
    if not nodes:
        return
    node = random.choice(nodes)
    match random.choice(("op", "wire", "wire", "attribute", "attribute", "tensor", "tensor", "tensor", "opset")):
        case "op":
            node.op_type = random.choice(OPS)
            if random.random() < 0.7:
                node.ClearField("attribute")
        case "wire" if node.input:  # A later node's output makes a cycle.
            names = ["", *(name for each in nodes for name in (*each.input, *each.output))]
            node.input[random.randrange(len(node.input))] = random.choice(names)
        case "attribute" if onnx.defs.has(node.op_type) and (known := onnx.defs.get_schema(node.op_type).attributes):
            name = random.choice(sorted(known))
            numbers = [random.choice(INTEGERS) for _ in range(random.choice((1, 2, 2, 4)))]
            values = {"INT": numbers[0], "INTS": numbers, "FLOAT": random.choice(FLOATS), "STRING": "same"}
            value = values.get(known[name].type.name) if random.random() < 0.8 else None
            kept = [copy.deepcopy(each) for each in node.attribute if each.name != name]
            del node.attribute[:]
            added = helper.make_attribute(name, random.choice(list(values.values())) if value is None else value)
            node.attribute.extend([*kept, added])
        case "tensor" if tensors:
            tensor = random.choice(tensors)
            try:
                array = numpy_helper.to_array(tensor).copy()
            except (ValueError, TypeError, KeyError, OSError, onnx.checker.ValidationError):  # It is damaged already.
                return
            tensor.CopyFrom(numpy_helper.from_array(_change_array(array, random), tensor.name))
        case "opset" if model.opset_import:
            model.opset_import[0].version = random.randrange(6, 31)


def _change_array(array, random):
    with np.errstate(all="ignore"):
        match random.choice(("element", "element", "type", "shape")):
            case "element" if array.size:
                number = random.choice(INTEGERS if array.dtype.kind in "biu" else FLOATS)
                array.flat[random.randrange(array.size)] = np.array(number).astype(array.dtype)
                return array
            case "type":
                return array.astype(random.choice(("?", "u1", "i4", "i8", "f2", "f4", "f8", "c8")))
        return np.resize(array, random.choice([(), (0,), (1,), (1, *array.shape), array.shape[::-1], array.shape[1:]]))


def _damage_message(kind, changes, content, random):
    message = kind.FromString(content)
    for _ in range(random.choice((1, 1, 1, 2, 3))):
        random.choice(changes)(message, random)
    return message.SerializeToString()


damage_onnx = partial(_damage_message, onnx.ModelProto, (_change_field, _change_onnx_graph))
damage_program_desc = partial(_damage_message, ProgramDesc, (_change_field,))
damage_properties = partial(_damage_message, Properties, (_change_field,))


def damage_json(content, random):
    document, kinds = json.loads(content), {}

    def visit(holder, path):
        for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
            inner = (*path[-2:], key) if isinstance(key, str) else path
            kinds.setdefault((inner, type(value).__name__), []).append((holder, key, value))
            if isinstance(value, dict | list):
                visit(value, inner)

    visit(document, ())
    for _ in range(random.choice((1, 1, 2))):
        places = kinds[random.choice(sorted(kinds))]
        holder, key, value = random.choice(places)
        peers = [other for *_, other in places]
        if random.random() < 0.15:
            new = random.choice((None, True, -1, 2**70, 0.5, "text", [], [[]], {}))
        elif isinstance(value, list) and value:
            _change_list(new := list(value), random)
        elif isinstance(value, str | int | float):
            new = _other(value, peers, random)
        else:
            new = copy.deepcopy(random.choice(peers))
        holder[key] = new
    return json.dumps(document).encode()


def damage_parameters(content, random):
    """Changes one record's header: 16 bytes of versions and levels, a length, and a TensorDesc."""
    starts = [at for at in range(len(content) - 20) if content[at + 20] == 8 and content[at : at + 16] == bytes(16)]
    start = random.choice(starts or [0])
    if not starts or random.random() < 0.3:
        offset, size = random.choice(((0, 4), (4, 8), (12, 4), (16, 4)))
        number = (random.choice(INTEGERS) % 256**size).to_bytes(size, "little")
        return content[: start + offset] + number + content[start + offset + size :]
    end = start + 20 + int.from_bytes(content[start + 16 : start + 20], "little")
    header = _damage_message(TensorDesc, (_change_field,), content[start + 20 : end], random)
    return content[: start + 16] + len(header).to_bytes(4, "little") + header + content[end:]


def unpack(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def repack(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)
    return buffer.getvalue()


def damage_layer(content, random):
    """Changes one member, and gives it a true checksum so that the reader goes on."""
    members = unpack(content)
    name = random.choice(["layer.json", *["graphs/0.onnx"] * 4, random.choice(list(members))])
    damage = {"json": damage_json, "onnx": damage_onnx, "bin": damage_bytes}[name.rpartition(".")[2]]
    return repack(members | {name: damage(members[name], random)})
