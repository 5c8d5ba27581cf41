"""Protobuf classes for the fields of Paddle's framework.proto and property.proto that inference needs."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is (number, type), with * for repeated. Enums are read as integers, so that a new value is not dropped.
_MESSAGES = {
    "Scalar": {"type": (1, "int32"), "boolean": (2, "bool"), "integer": (3, "int64"), "real": (4, "double")},
    "Attribute": {
        "name": (1, "string"),
        "type": (2, "int32"),
        "int": (3, "int32"),
        "float": (4, "float"),
        "string": (5, "bytes"),
        "ints": (6, "*int32"),
        "floats": (7, "*float"),
        "strings": (8, "*bytes"),
        "boolean": (10, "bool"),
        "booleans": (11, "*bool"),
        "block": (12, "int32"),
        "long": (13, "int64"),
        "blocks": (14, "*int32"),
        "longs": (15, "*int64"),
        "doubles": (16, "*double"),
        "variable": (17, "string"),
        "variables": (18, "*string"),
        "double": (19, "double"),
        "scalar": (20, "Scalar"),
        "scalars": (21, "*Scalar"),
    },
    "Slot": {"name": (1, "string"), "variables": (2, "*string")},
    "OpDesc": {"inputs": (1, "*Slot"), "outputs": (2, "*Slot"), "type": (3, "string"), "attributes": (4, "*Attribute")},
    "TensorDesc": {"data_type": (1, "int32"), "dims": (2, "*int64")},
    "DenseTensorDesc": {"tensor": (1, "TensorDesc")},
    "VarType": {"kind": (1, "int32"), "dense": (3, "DenseTensorDesc"), "array": (4, "DenseTensorDesc")},
    "VarDesc": {"name": (1, "string"), "type": (2, "VarType"), "persistable": (3, "bool")},
    "BlockDesc": {"index": (1, "int32"), "parent": (2, "int32"), "variables": (3, "*VarDesc"), "ops": (4, "*OpDesc")},
    "ProgramDesc": {"blocks": (1, "*BlockDesc")},
    "Property": {
        "name": (1, "string"),
        "type": (2, "int32"),
        "float": (3, "float"),
        "int": (4, "int64"),
        "string": (5, "bytes"),
        "floats": (7, "*float"),
        "ints": (8, "*int64"),
        "strings": (9, "*bytes"),
    },
    "Properties": {"entries": (1, "*Property")},
}
# The field that holds an attribute's value, by the code of its type. They follow `name` and `type`, in that order.
ATTRIBUTE_FIELDS = tuple(_MESSAGES["Attribute"])[2:]


def _pool() -> Any:
    field_class = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="gpurt_paddle.proto", package="paddle", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, spelling) in fields.items():
            label = field_class.LABEL_REPEATED if spelling.startswith("*") else field_class.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            kind = spelling.lstrip("*")
            if kind in _MESSAGES:
                field.type, field.type_name = field_class.TYPE_MESSAGE, f".paddle.{kind}"
            else:
                field.type = getattr(field_class, f"TYPE_{kind.upper()}")
    # A pool of our own cannot clash with Paddle's, should a program import both.
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _pool()
ProgramDesc: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("paddle.ProgramDesc"))
TensorDesc: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("paddle.TensorDesc"))
Properties: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("paddle.Properties"))
