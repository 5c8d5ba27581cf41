"""Ops that read or write chosen elements."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Value

from gpurt.frontends.paddle.lowering.builder import (
    END,
    Builder,
    Integers,
    Scalar,
    dtype_of,
    known,
    open_shape,
    positive_axis,
    rank,
)
from gpurt.frontends.paddle.lowering.loops import repeat
from gpurt.frontends.paddle.lowering.registry import choose, lowering
from gpurt.frontends.paddle.lowering.scope import Site

_BOUNDS = {name: f"{name.title()}Tensor {name.title()}TensorList" for name in ("starts", "ends", "strides", "steps")}


def _cut(
    graph: Builder, x: Value, axes: Sequence[int], starts: Integers, ends: Integers, steps: Integers = ()
) -> Value:
    if not axes:
        return x
    bounds = graph.integers(starts), graph.integers(ends)
    result = graph.op("Slice", x, *bounds, axes, graph.integers(steps) if steps else None)
    if result.shape is None and x.shape is not None:
        result.shape = open_shape(rank(x))
    return result


@lowering("slice", aliases=_BOUNDS, ignored="infer_flags")
def slice_tensor(
    graph: Builder,
    input: Value,
    starts: Integers,
    ends: Integers,
    *,
    axes: Sequence[int],
    decrease_axis: Sequence[int] = (),
) -> Value:
    if isinstance(input.type, ir.SequenceType):
        if not decrease_axis:
            return _part_of_array(graph, input, starts, ends)
        return graph.op("SequenceAt", input, graph.scalar(graph.integers(starts), DataType.INT64))
    if len(axes) == 1 and list(decrease_axis) == list(axes):
        # One position. This also reads index -1 correctly, whose end Paddle may write as 0.
        return graph.op("Gather", input, graph.scalar(graph.integers(starts), DataType.INT64), axis=axes[0])
    return graph.squeeze(
        _cut(graph, input, axes, starts, _last_ends(graph, axes, starts, ends, decrease_axis)), decrease_axis
    )


def _part_of_array(graph: Builder, array: Value, starts: Integers, ends: Integers) -> Value:
    places = _cut(graph, graph.count_to(graph.op("SequenceLength", array)), [0], starts, ends)

    def append(index: Value, part: Value) -> list[Value]:
        return [graph.op("SequenceInsert", part, graph.op("SequenceAt", array, graph.op("Gather", places, index)))]

    (part,) = repeat(graph, graph.length(places, 0), [graph.op("SequenceEmpty", dtype=int(dtype_of(array)))], append)
    part.shape = array.shape
    return part


def _last_ends(
    graph: Builder, axes: Sequence[int], starts: Integers, ends: Integers, decreased: Sequence[int]
) -> Integers:
    """An index i is the range [i, i + 1), which for -1 must run to the end."""
    if not decreased:
        return ends
    firsts, lasts = graph.integers(starts), graph.integers(ends)
    single = np.isin(axes, decreased)
    if (given := known(firsts)) is not None and not (given[single] == -1).any():
        return lasts
    return graph.op("Where", graph.op("And", single, graph.op("Equal", firsts, -1)), END, lasts)


@lowering("strided_slice", aliases=_BOUNDS, ignored="infer_flags")
def strided_slice(
    graph: Builder,
    input: Value,
    starts: Integers,
    ends: Integers,
    strides: Integers,
    *,
    axes: Sequence[int],
    decrease_axis: Sequence[int] = (),
    site: Site,
) -> Value:
    ends = _backward_ends(graph, _last_ends(graph, axes, starts, ends, decrease_axis), strides, site)
    return graph.squeeze(_cut(graph, input, axes, starts, ends, strides), decrease_axis)


def _backward_ends(graph: Builder, ends: Integers, steps: Integers, site: Site) -> Integers:
    """Going backwards, Paddle 2 reads an end of -1 as "past the first element"."""
    given = known(graph.integers(steps))
    if site.program.dialect != "desc" or (given is not None and (given > 0).all()):
        return ends
    backwards, lasts = graph.op("Less", graph.integers(steps), 0), graph.integers(ends)
    return graph.op("Where", graph.op("And", backwards, graph.op("Equal", lasts, -1)), -END, lasts)


def _positions(graph: Builder, x: Value) -> Value:
    """Each element's place in flattened x. Indexing this as x would be indexed tells where to write."""
    positions = graph.op("Reshape", graph.count_to(graph.op("Size", x)), graph.shape(x), allowzero=1)
    positions.shape = open_shape(rank(x))
    return positions


def _write(graph: Builder, x: Value, positions: Value, values: Value, reduction: str = "none") -> Value:
    updates = graph.op("Expand", graph.cast(values, dtype_of(x)), graph.shape(positions))
    flat = [graph.reshape(value, [-1]) for value in (x, positions, updates)]
    result = graph.op("Reshape", graph.op("ScatterElements", *flat, reduction=reduction), graph.shape(x), allowzero=1)
    result.shape = x.shape
    return result


@lowering("desc:set_value pir:set_value_with_tensor", aliases={**_BOUNDS, "tensor": "ValueTensor"}, ignored="dtype")
def set_value(
    graph: Builder,
    input: Value,
    tensor: Value | None = None,
    starts: Integers = (),
    ends: Integers = (),
    steps: Integers = (),
    *,
    axes: Sequence[int],
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    shape: Sequence[int] = (),
    values: Sequence[float] = (),
    site: Site,
) -> Value:
    if tensor is None:
        tensor = graph.constant(np.reshape(values, shape), dtype_of(input))
    ends = _backward_ends(graph, _last_ends(graph, axes, starts, ends, decrease_axes), steps, site)
    positions = graph.squeeze(_cut(graph, _positions(graph, input), axes, starts, ends, steps), decrease_axes)
    # An index None at place p comes before axis p of the input, less the axes that single indices removed.
    new_axes = [place - sum(axis < place for axis in decrease_axes) + index for index, place in enumerate(none_axes)]
    return _write(graph, input, graph.unsqueeze(positions, new_axes), tensor)


@lowering("pir:set_value")
def set_to_attribute(
    graph: Builder,
    x: Value,
    starts: Integers,
    ends: Integers,
    steps: Integers,
    *,
    axes: Sequence[int],
    decrease_axes: Sequence[int],
    none_axes: Sequence[int],
    shape: Sequence[int],
    values: Sequence[float],
    site: Site,
) -> Value:
    tensor = graph.constant(np.reshape(values, shape), dtype_of(x))
    return set_value(
        graph, x, tensor, starts, ends, steps, axes=axes, decrease_axes=decrease_axes, none_axes=none_axes, site=site
    )


@lowering("gather", ignored="overwrite")
def gather(graph: Builder, x: Value, index: Value, axis: int = 0) -> Value:
    return graph.op("Gather", x, graph.reshape(index, [-1]) if rank(index) == 2 else index, axis=axis)


@lowering("index_select", aliases={"axis": "dim"})
def index_select(graph: Builder, x: Value, index: Value, *, axis: int = 0) -> Value:
    return graph.op("Gather", x, graph.reshape(index, [-1]), axis=axis)


@lowering("gather_nd")
def gather_nd(graph: Builder, x: Value, index: Value) -> Value:
    return graph.op("GatherND", x, graph.cast(index, DataType.INT64))


@lowering("index_sample")
def index_sample(graph: Builder, x: Value, index: Value) -> Value:
    return graph.op("GatherElements", x, index, axis=1)


@lowering("take_along_axis")
def take_along_axis(graph: Builder, input: Value, index: Value, *, axis: int) -> Value:
    return graph.op("GatherElements", input, index, axis=axis)


@lowering("put_along_axis", fixed={"include_self": (True,), "Include_self": (True,)})
def put_along_axis(
    graph: Builder, input: Value, index: Value, value: Value, *, axis: int, reduce: str = "assign"
) -> Value:
    reductions = {"assign": "none", "add": "add", "mul": "mul", "multiply": "mul", "amax": "max", "amin": "min"}
    return graph.op("ScatterElements", input, index, value, axis=axis, reduction=choose("reduce", reduce, reductions))


@lowering("scatter")
def scatter(graph: Builder, x: Value, ids: Value, updates: Value, *, overwrite: bool = True) -> Value:
    rows = graph.reshape(graph.cast(ids, DataType.INT64), [-1, 1])
    updates = graph.unsqueeze(updates, range(rank(x) - rank(updates)))
    if overwrite:
        return graph.op("ScatterND", x, rows, updates)
    zeros = graph.full(graph.shape(updates), 0, dtype_of(x))
    return graph.op("ScatterND", graph.op("ScatterND", x, rows, zeros), rows, updates, reduction="add")


@lowering("scatter_nd_add")
def scatter_nd_add(graph: Builder, x: Value, index: Value, updates: Value) -> Value:
    return graph.op("ScatterND", x, graph.cast(index, DataType.INT64), updates, reduction="add")


def _coordinates(graph: Builder, indices: list[Value]) -> Value:
    """NumPy's advanced indices, for the leading axes, as GatherND takes them."""
    columns = []
    for index in indices:
        if index.dtype == DataType.BOOL:
            found = graph.op("NonZero", index)
            columns += [graph.pick(found, 0, axis) for axis in range(rank(index))]
        else:
            columns.append(graph.cast(index, DataType.INT64))
    if len(columns) > 1:
        common = graph.shape(graph.op("Max", *columns))
        columns = [graph.op("Expand", column, common) for column in columns]
    return graph.stack(columns, -1)


@lowering("index_put")
def index_put(graph: Builder, x: Value, indices: list[Value], value: Value, *, accumulate: bool = False) -> Value:
    positions = graph.op("GatherND", _positions(graph, x), _coordinates(graph, indices))
    return _write(graph, x, positions, value, "add" if accumulate else "none")


@lowering("masked_select")
def masked_select(graph: Builder, x: Value, mask: Value) -> Value:
    x = graph.op("Expand", x, graph.shape(mask))
    return graph.op(
        "Compress", graph.reshape(x, [-1]), graph.reshape(graph.op("Expand", mask, graph.shape(x)), [-1]), axis=0
    )


@lowering("desc:where_index pir:nonzero")
def nonzero(graph: Builder, condition: Value) -> Value:
    result = graph.transpose(graph.op("NonZero", condition), [1, 0])
    result.shape = ir.Shape([None, rank(condition)])
    return result


@lowering(
    "repeat_interleave pir:repeat_interleave_with_tensor_index",
    aliases={"repeats": "RepeatsTensor", "axis": "dim"},
    ignored="output_size",
)
def repeat_interleave(graph: Builder, x: Value, repeats: int | Value, *, axis: int) -> Value:
    if isinstance(repeats, Value):
        counts = graph.integers(repeats)
        sources = graph.owners(counts, graph.op("ReduceSum", counts))
    else:
        sources = graph.divide(graph.count_to(graph.multiply(graph.length(x, axis), repeats)), repeats)
    return graph.op("Gather", x, sources, axis=positive_axis(axis, x))


@lowering(
    "desc:lookup_table desc:lookup_table_v2 pir:embedding",
    aliases={"weight": "W"},
    # These say how training stores and updates the table.
    ignored="sparse is_sparse is_distributed remote_prefetch grad_inplace trainer_id slot epmap table_names "
    "height_sections entry entry_config table_class",
)
def embedding(graph: Builder, ids: Value, weight: Value, *, padding_idx: int = -1, site: Site) -> Value:
    if site.operation.type == "lookup_table":
        ids = graph.squeeze(ids, [-1])
    table = known(weight)
    rows = graph.op("Gather", weight, ids)
    if padding_idx == -1 or (table is not None and not table[padding_idx].any()):
        return rows
    return graph.op("Where", graph.unsqueeze(graph.op("Equal", ids, padding_idx), [-1]), 0.0, rows)


@lowering(
    "desc:one_hot_v2 pir:one_hot",
    aliases={"depth": "depth_tensor"},
    ignored="allow_out_of_range",
    fixed={"dtype": (5,)},
)
def one_hot(graph: Builder, x: Value, depth: Scalar) -> Value:
    matches = graph.op("Equal", graph.unsqueeze(graph.cast(x, DataType.INT64), [-1]), graph.count_to(depth))
    return graph.cast(matches, DataType.FLOAT)


@lowering("sequence_mask", aliases={"max_len": "MaxLenTensor maxlen"})
def sequence_mask(graph: Builder, x: Value, max_len: Scalar = -1, *, out_dtype: DataType) -> Value:
    lengths, limit = graph.cast(x, DataType.INT64), graph.scalar(max_len, DataType.INT64)
    if (given := known(limit)) is not None and given < 0:
        limit = graph.op("ReduceMax", lengths, keepdims=0)
    return graph.cast(graph.op("Less", graph.count_to(limit), graph.unsqueeze(lengths, [-1])), out_dtype)


@lowering("desc:crop_tensor pir:crop", aliases={"shape": "Shape ShapeTensor", "offsets": "Offsets OffsetsTensor"})
def crop(graph: Builder, x: Value, shape: Integers, offsets: Integers) -> Value:
    starts, sizes = graph.integers(offsets), graph.integers(shape)
    ends = graph.op("Where", graph.op("Equal", sizes, -1), END, graph.add(starts, sizes))
    return _cut(graph, x, range(rank(x)), starts, ends)


@lowering("index_add")
def index_add(graph: Builder, x: Value, index: Value, add_value: Value, *, axis: int = 0) -> Value:
    sums = scatter_nd_add(
        graph, graph.move_axis(x, axis, 0), graph.unsqueeze(index, [1]), graph.move_axis(add_value, axis, 0)
    )
    return graph.move_axis(sums, 0, axis)
