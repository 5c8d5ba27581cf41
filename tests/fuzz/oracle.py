"""What a graph should give, and how much of that rounding leaves open."""

import copy
import functools
import multiprocessing
import os
import warnings
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tests.comparison import reference_session

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_ROUNDING = {TensorProto.FLOAT: 2.0**-22, TensorProto.FLOAT16: 2.0**-10, TensorProto.DOUBLE: 2.0**-50}
_OF_PRECISION = {"fp32": 0, "fp16": 2.0**-10, "bf16": 2.0**-7}
# These move, compare or choose numbers, so they have no rounding to be excused.
_EXACT = """
    Abs ArgMax ArgMin Cast CastLike Ceil Clip Compress Concat Equal Expand Flatten Floor Gather GatherElements GatherND
    Greater GreaterOrEqual Hardmax Identity If IsInf IsNaN Less LessOrEqual Loop Max MaxPool Min Neg NonZero OneHot Pad
    Range ReduceMax ReduceMin Relu Reshape Round Shape Sign Size Slice Split Squeeze Tile TopK Transpose Trilu Unique
    Unsqueeze Where
""".split()  # noqa: SIM905
_SQUASHING = ("Erf", "GRU", "Gelu", "LSTM", "RNN", "Sigmoid", "Softplus", "Tanh")  # Their error is relative to 1.
_WEIGHTED = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum")
_SHAKES = 8


@functools.cache
def _worker():
    """Some unusual attributes and empty inputs crash ONNX Runtime, so it has a process of its own."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    return ProcessPoolExecutor(1, context, _silence)


def _silence():
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def run_onnx_runtime(model, feeds):
    """None if it refuses the model or these inputs."""
    try:
        return _worker().submit(_run, model.SerializeToString(), feeds).result()
    except BrokenProcessPool:
        _worker.cache_clear()
    return None


_session = functools.lru_cache(1)(reference_session)


def _run(content, feeds):
    try:
        return _session(content).run(None, feeds)
    except Exception as error:  # Its errors share no base class.
        if "onnxruntime" not in type(error).__module__:
            raise
    return None


def run_reference(model, feeds):
    """ONNX's own evaluator, as a second opinion. None if it fails."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return list(map(np.asarray, ReferenceEvaluator(model).run(None, feeds)))
        except Exception:
            return None


def inner_values(model, feeds):
    """Every value of the main graph, by name."""
    exposed = copy.deepcopy(model)
    names = [name for node in model.graph.node for name in node.output if name]
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    constants = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    return constants | feeds | dict(zip(names, run_onnx_runtime(exposed, feeds) or (), strict=False))


def shaken_outputs(model, feeds, precision):
    """The outputs of several runs in which each step that rounds is off by a rounding error, at random.

    In half precision that error is larger for all that comes from float inputs or from a layer's weights. What is
    made of integers and sizes alone, such as a position's angle, gets no such excuse.
    """
    model = onnx.shape_inference.infer_shapes(model)
    data = {name for name, array in feeds.items() if array.dtype.kind == "f"}
    weights = {each.name for each in model.graph.initializer if each.dims[1:] and each.dims != [1, each.dims[1]]}
    _shake(model.graph, {each.name: each.data_type for each in model.graph.initializer}, data, weights, precision)
    model.functions.append(_NOISE)
    model.functions[-1].opset_import[0].version = model.opset_import[0].version
    model.opset_import.append(helper.make_opsetid("noise", 1))
    random, results = np.random.default_rng(0), []
    model.graph.input.append(helper.make_tensor_value_info("noise", TensorProto.DOUBLE, [None]))
    for _ in range(_SHAKES):
        results.append(run_onnx_runtime(model, feeds | {"noise": random.uniform(-1, 1, 10007)}))
    return [each for each in results if each is not None]


_NOISE = onnx.parser.parse_function("""
    <domain: "noise", opset_import: ["": 21]>
    Shake <size, floor, start> (x, noise) => (y) {
        size = Constant<value_float: float = @size>()
        start = Constant<value_int: int = @start>()
        one = Constant<value_int = 1>()
        count = Size(x)
        end = Add(start, count)
        places = Range(start, end, one)
        period = Size(noise)
        wrapped = Mod(places, period)
        drawn = Gather(noise, wrapped)
        shape = Shape(x)
        shaped = Reshape<allowzero = 1>(drawn, shape)
        wide_size = Cast<to = 11>(size)
        error = Mul(shaped, wide_size)
        wide_one = Cast<to = 11>(one)
        factor = Add(wide_one, error)
        wide = Cast<to = 11>(x)
        floor = Constant<value_float: float = @floor>()
        wide_floor = Cast<to = 11>(floor)
        scaled = Mul(wide, factor)
        shift = Mul(shaped, wide_floor)
        moved = Add(scaled, shift)
        y = CastLike(moved, x)
    }""")


def _shake(graph, types, data, weights, precision):
    types = types | {x.name: x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info, *graph.output)}
    counts = set()  # Floats on their way to becoming sizes.
    for node in reversed(graph.node):
        if counts.intersection(node.output) or (node.op_type == "Cast" and types.get(node.output[0]) not in _FLOATS):
            counts.update(name for name in node.input if types.get(name) in _FLOATS and name not in data)
    nodes = []

    def shaken(source, target, like, is_data, has_floor=False):
        size = max(_ROUNDING[types[like]], _OF_PRECISION[precision] * (is_data and types[like] == TensorProto.FLOAT))
        options = {"size": size, "floor": _ROUNDING[types[like]] * has_floor, "start": 997 * len(nodes)}
        nodes.append(helper.make_node("Shake", [source, "noise"], [target], domain="noise", **options))
        return target

    for node in map(copy.deepcopy, graph.node):
        bodies = [each.g for each in node.attribute if each.HasField("g")]
        is_layer = node.op_type in _WEIGHTED and any(name in weights for name in node.input[1:2])
        is_data = bool(bodies) or is_layer or (node.op_type != "Shape" and not data.isdisjoint(node.input))
        results = [name for name in node.output if types.get(name) in _FLOATS]
        data.update(results if is_data else ())
        for body in bodies:
            data.update(each.name for each in body.input)
            _shake(body, types, data, weights, precision)
        if node.op_type in _EXACT or (counts.intersection(node.output) and not is_data):
            nodes.append(node)
            continue
        for index, name in enumerate(node.input):
            if types.get(name) in _FLOATS and not (index and node.op_type in ("Resize", "Pow", "Dropout")):
                node.input[index] = shaken(name, f"{name}_into_{node.output[0]}_{index}", name, is_data)
        node.output[:] = [f"{name}_exact" if name in results else name for name in node.output]
        nodes.append(node)
        for name in results:
            shaken(f"{name}_exact", name, name, is_data, node.op_type in _SQUASHING)
    del graph.node[:]
    graph.node.extend(nodes)
