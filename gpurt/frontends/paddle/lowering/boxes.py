"""What the detection ops share. A box is (left, top, right, bottom) along the last axis.

`pixel` is 1 for boxes whose right and bottom pixels are inside them, and 0 for continuous coordinates.
"""

from onnx_ir import DataType, Value

from gpurt.frontends.paddle.lowering.builder import Builder


def corners(graph: Builder, boxes: Value) -> tuple[Value, Value]:
    return graph.slice(boxes, -1, 0, 2), graph.slice(boxes, -1, 2, 4)


def extent(graph: Builder, boxes: Value, pixel: int) -> Value:
    """Width and height."""
    low, high = corners(graph, boxes)
    return graph.add(graph.subtract(high, low), pixel)


def area(graph: Builder, boxes: Value, pixel: int) -> Value:
    """Zero for a box whose corners are the wrong way round."""
    sides = extent(graph, boxes, pixel)
    sides = graph.op("Where", graph.op("Less", sides, pixel), 0.0, sides)
    return graph.multiply(graph.pick(sides, -1, 0), graph.pick(sides, -1, 1))


def centre_and_extent(graph: Builder, boxes: Value, pixel: int) -> tuple[Value, Value]:
    sides = extent(graph, boxes, pixel)
    return graph.add(corners(graph, boxes)[0], graph.multiply(sides, 0.5)), sides


def decode(graph: Builder, anchors: Value, offsets: Value, pixel: int, largest_log: float | None = None) -> Value:
    """Move each anchor by a share of its size, and scale it by an exponential."""
    centre, sides = centre_and_extent(graph, anchors, pixel)
    shift, growth = corners(graph, offsets)
    growth = growth if largest_log is None else graph.op("Min", growth, largest_log)
    centre = graph.add(graph.multiply(shift, sides), centre)
    half = graph.multiply(graph.multiply(graph.op("Exp", growth), sides), 0.5)
    return graph.op("Concat", graph.subtract(centre, half), graph.subtract(graph.add(centre, half), pixel), axis=-1)


def images_of(graph: Builder, regions: Value, counts: Value) -> Value:
    """The image that each region belongs to, given how many belong to each."""
    return graph.owners(graph.cast(counts, DataType.INT64), graph.length(regions, 0))


def membership(graph: Builder, images: Value, image_count: Value) -> Value:
    """A table with a row for each image, true at the items that belong to it."""
    return graph.op("Equal", graph.unsqueeze(graph.count_to(image_count), [1]), images)


def count_true(graph: Builder, flags: Value, axis: int, dtype: DataType = DataType.INT32) -> Value:
    return graph.op("ReduceSum", graph.cast(flags, dtype), [axis], keepdims=0)
