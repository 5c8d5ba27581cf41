"""Matrix multiplication."""

from onnx_ir import Value

from gpurt.frontends.paddle.lowering.builder import Builder, dtype_of, open_shape, rank
from gpurt.frontends.paddle.lowering.loops import repeat
from gpurt.frontends.paddle.lowering.registry import lowering


@lowering(
    "matmul bmm mv desc:matmul_v2",
    aliases={"y": "Vec", "transpose_x": "trans_x transpose_X", "transpose_y": "trans_y transpose_Y"},
    fixed={"head_number": (1,)},
)
def matmul(
    graph: Builder, x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1.0
) -> Value:
    x = graph.move_axis(x, -1, -2) if transpose_x and rank(x) > 1 else x
    y = graph.move_axis(y, -1, -2) if transpose_y and rank(y) > 1 else y
    result = graph.op("MatMul", x, y)
    return result if alpha == 1 else graph.multiply(result, alpha)


@lowering("desc:mul")
def flattened_matmul(graph: Builder, x: Value, y: Value, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Value:
    if rank(x) != x_num_col_dims + 1:
        x = graph.reshape(x, [0] * x_num_col_dims + [-1])
    if (rank(y), y_num_col_dims) == (2, 1):
        return graph.op("MatMul", x, y)
    result = graph.op("MatMul", x, graph.op("Flatten", y, axis=y_num_col_dims))
    return graph.reshape(result, graph.integers([0] * x_num_col_dims, graph.shape(y, y_num_col_dims)))


@lowering("pir:linear_v2")
def linear(graph: Builder, input: Value, weight: Value, bias: Value, *, transpose_weight: bool = False) -> Value:
    return graph.add(matmul(graph, input, weight, transpose_y=transpose_weight), bias)


@lowering("addmm pir:baddbmm")
def add_matmul(graph: Builder, input: Value, x: Value, y: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return graph.add(matmul(graph, x, y, alpha=alpha), input if beta == 1 else graph.multiply(input, beta))


@lowering("dot")
def dot(graph: Builder, x: Value, y: Value) -> Value:
    return graph.op("ReduceSum", graph.multiply(x, y), [-1], keepdims=0)


@lowering("einsum")
def einsum(graph: Builder, operands: list[Value], *, equation: str) -> Value:
    return graph.op("Einsum", *operands, equation=equation)


@lowering("desc:bilinear_tensor_product pir:bilinear")
def bilinear(graph: Builder, x: Value, y: Value, weight: Value, bias: Value | None = None) -> Value:
    products = graph.transpose(dot(graph, graph.op("MatMul", x, weight), y), [1, 0])
    return products if bias is None else graph.add(products, bias)


@lowering("inverse")
def inverse(graph: Builder, input: Value) -> Value:
    """Gauss-Jordan elimination. Each column's pivot is its largest element among the rows not yet used."""
    dtype, side = dtype_of(input), graph.length(input, -1)
    rows = graph.unsqueeze(graph.count_to(side), [1])
    identity = graph.cast(graph.op("Equal", rows, graph.count_to(side)), dtype)
    table = graph.op("Concat", input, graph.op("Expand", identity, graph.shape(input)), axis=-1)

    def eliminate(index: Value, table: Value) -> list[Value]:
        def column_of(matrix: Value) -> Value:
            return graph.op("Gather", matrix, graph.integers(index), axis=-1)

        def row_of(flags: Value) -> Value:
            return graph.op("ReduceSum", graph.op("Where", flags, table, 0.0), [-2])

        sizes = graph.op("Where", graph.op("Less", rows, index), -1.0, graph.op("Abs", column_of(table)))
        is_pivot, is_here = graph.op("Equal", rows, graph.op("ArgMax", sizes, axis=-2)), graph.op("Equal", rows, index)
        pivot = row_of(is_pivot)
        pivot = graph.divide(pivot, column_of(pivot))
        swapped = graph.op("Where", is_pivot, row_of(is_here), table)
        return [graph.op("Where", is_here, pivot, graph.subtract(swapped, graph.multiply(column_of(swapped), pivot)))]

    table.shape = open_shape(rank(input))
    return graph.slice(repeat(graph, side, [table], eliminate)[0], -1, side)
