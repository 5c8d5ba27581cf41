"""Paddle's element types, under each of their spellings."""

import onnx_ir as ir

# The code in protobuf messages, the name in a PIR attribute, and the name in a PIR type.
_TYPES = {
    ir.DataType.BOOL: (0, "bool", "t_bool"),
    ir.DataType.INT16: (1, "int16", "t_i16"),
    ir.DataType.INT32: (2, "int32", "t_i32"),
    ir.DataType.INT64: (3, "int64", "t_i64"),
    ir.DataType.FLOAT16: (4, "float16", "t_f16"),
    ir.DataType.FLOAT: (5, "float32", "t_f32"),
    ir.DataType.DOUBLE: (6, "float64", "t_f64"),
    ir.DataType.UINT8: (20, "uint8", "t_ui8"),
    ir.DataType.INT8: (21, "int8", "t_i8"),
    ir.DataType.BFLOAT16: (22, "bfloat16", "t_bf16"),
}
DTYPES: dict[int | str, ir.DataType] = {key: dtype for dtype, keys in _TYPES.items() for key in keys}
# How an attribute says "the same as the input".
UNSET = (-1, "Undefined(ALL_DTYPE)", "undefined")
