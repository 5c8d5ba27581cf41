"""Short chains of any ops, with types, attributes and optional inputs drawn from ONNX's schemas.

A node is drawn until ONNX Runtime runs it, so this file needs to know little of what makes one valid.
"""

import functools
import random
from dataclasses import dataclass, field
from typing import get_args

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.defs import OpSchema

from gpurt.numpy_ops import op_names
from gpurt.numpy_ops.registry import OPERATORS
from tests.fuzz.oracle import run_onnx_runtime
from tests.fuzz.schema_inputs import RANKS, RECIPES, shape_into
from tests.fuzz.values import MOODS, draw_values

OPSET = 23
_AT_OPSET_21 = ("GlobalLpPool", "RoiAlign")  # ONNX Runtime has no later kernels for these.
_TYPES = {
    f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })": np.dtype(name)
    for name in "float32 float16 float64 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()  # noqa: SIM905
}
_LEFT_OUT = ("Random", "Bernoulli", "Sequence", "Optional", "If", "Loop", "Scan")  # Random, or not of tensors.
# These choose the precision of inner steps, or of training.
_UNDRAWN = ("stash_type", "softmax_precision", "precision", "training_mode", "seed", "saturate", "output_dtype")
_TRIES = 12
_MOST_ELEMENTS = 20_000


@functools.cache
def _op_types():
    """An op comes up once more for each two attributes that it has."""
    names = [name for name in op_names() if onnx.defs.has(name, OPSET) and name != "Constant"]
    names = [name for name in names if name == "ReverseSequence" or not any(word in name for word in _LEFT_OUT)]
    return [name for name in names for _ in range(1 + len(onnx.defs.get_schema(name, OPSET).attributes) // 2)]


@dataclass
class Draw:
    """One node while it is being drawn. `x` is its first input."""

    random: random.Random
    schema: OpSchema
    x: np.ndarray
    attributes: dict = field(default_factory=dict)
    inputs: dict = field(default_factory=dict)
    types: dict = field(default_factory=dict)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def ints(self, low, high, count):
        return [self.random.randint(low, high) for _ in range(count)]

    def axes(self, rank=None):
        rank = self.x.ndim if rank is None else rank
        chosen = self.random.sample(range(rank), self.random.randint(min(rank, 1), rank))
        return [axis - rank * self.chance() for axis in chosen]

    def generator(self):
        return np.random.default_rng(self.random.getrandbits(32))

    def values(self, shape, dtype, mood=None):
        return draw_values(self.generator(), tuple(shape), dtype, mood or self.pick(*MOODS, "edges"))

    def dtype(self, formal):
        if formal.type_str not in self.types:
            self.types[formal.type_str] = _any_type(self.random, formal)
        return self.types[formal.type_str]


def _types_of(formal):
    return [dtype for name, dtype in _TYPES.items() if name in formal.types]


def _any_type(random, formal):
    choices = _types_of(formal)
    return choices[0] if random.random() < 0.4 else random.choice(choices)


def _integer(d, name):
    rank = d.x.ndim
    match name:
        case "axis" | "start" | "end":
            return d.random.randint(-rank, rank)
        case "to" | "dtype":
            return helper.np_dtype_to_tensor_dtype(d.pick(*_TYPES.values()))
        case "k":
            return d.random.randint(-3, 3)
        case "size":
            return d.pick(1, 3, 5)
        case "rotary_embedding_dim" | "sampling_ratio" | "block_size":
            return d.pick(0, 2, 4)
        case _ if any(word in name for word in ("group", "size", "num_", "output_")) or name == "p":
            return d.pick(1, 2, 2, 3)
    return d.pick(0, 1)


def _integers(d, name):
    sides = 2 if d.schema.name == "Col2Im" else max(d.x.ndim - 2, 0)
    match name:
        case "axes":
            return d.axes()
        case "perm":
            return d.random.sample(range(d.x.ndim), d.x.ndim)
        case "pads":
            return d.ints(0, 2, 2 * sides)
        case "output_padding":
            return d.ints(0, 1, sides)
        case "output_shape":
            return [max(size * d.pick(1, 2) + d.pick(-1, 0, 1), 1) for size in d.x.shape[2:]]
    return d.ints(1, 3, sides)


def _equation(d):
    letters = "abcdef"
    first = "".join(d.random.sample(letters, d.x.ndim))
    terms = [first, *("".join(d.random.sample(letters, d.random.randint(1, 3))) for _ in range(d.pick(0, 1, 1, 1, 2)))]
    present = sorted(set("".join(terms)))
    output = "".join(d.random.sample(present, d.random.randint(0, len(present))))
    return ",".join(terms) + d.pick("", *[f"->{output}"] * 3)


def _attribute(d, name, kind):
    own = OPERATORS[d.schema.name].schema.attributes.get(name)
    if own is not None and (choices := get_args(own.annotation)) and isinstance(choices[0], str | int):
        # A schema lists these only in its prose. A scatter's mean is gpurt's own, and ONNX Runtime takes it for none.
        return None if (choice := d.pick(*choices)) == "mean" and name == "reduction" else choice
    match kind:
        case "INT":
            return _integer(d, name)
        case "INTS":
            return _integers(d, name) or None
        case "FLOAT" if name in ("epsilon", "clip", "softcap", "scale", "spatial_scale"):
            return d.pick(1e-3, 0.25, 1.0, 3.0)
        case "FLOAT":
            return d.pick(0.0, 0.1, 0.5, 1.0, 2.0, -0.75)
        case "STRING" if name == "equation":
            return _equation(d)
        case "STRINGS":
            count = {"RNN": 1, "GRU": 2, "LSTM": 3}[d.schema.name] * d.pick(1, 2)
            return [d.pick("Tanh", "Sigmoid", "Relu", "Softsign") for _ in range(count)]
        case "TENSOR":
            return numpy_helper.from_array(d.values([1], d.pick(*_TYPES.values())))
    return None


def _first_input(d):
    formal, rank = d.schema.inputs[0], d.pick(*RANKS.get(d.schema.name, (0, 1, 2, 2, 3, 3, 4)))
    shape = [d.pick(1, 2, 3, 4, 4, 5, 6, 8) for _ in range(rank)]
    if shape and d.chance(0.08):
        shape[d.random.randrange(rank)] = 0
    return d.values(shape, d.dtype(formal))


def _draw_node(random, op_type, x):
    """The attributes, the inputs and the count of outputs. The first input is `x`, unless its op has a recipe."""
    d = Draw(random, onnx.defs.get_schema(op_type, OPSET), x)
    if x is None:
        d.x = _first_input(d)
    d.types[d.schema.inputs[0].type_str] = d.x.dtype
    for name, attribute in sorted(d.schema.attributes.items()):
        is_drawn = name not in _UNDRAWN and (attribute.required or d.chance())
        if is_drawn and (value := _attribute(d, name, attribute.type.name)) is not None:
            d.attributes[name] = value
    if d.attributes.get("auto_pad", "NOTSET") != "NOTSET":  # ONNX forbids both at once.
        d.attributes.pop("pads", None)
    given = RECIPES.get(op_type, lambda _: {})(d)
    inputs = []
    for index, formal in enumerate(d.schema.inputs):
        wanted = given.get(formal.name, d.x if index == 0 else shape_into(d, d.x.shape))
        if formal.option.name == "Variadic":
            wanted = given.get(formal.name, [d.x, *(shape_into(d, d.x.shape) for _ in range(d.pick(0, 1, 2)))])
        elif formal.option.name == "Optional" and formal.name not in given.get("needed", ()) and d.chance(0.4):
            wanted = None
        for each in wanted if formal.option.name == "Variadic" else [wanted]:
            if isinstance(each, tuple):
                each = d.values(each, d.dtype(formal))
            inputs.append(each if each is None or each is d.x else np.asarray(each).astype(d.dtype(formal)))
    outputs = given.get("outputs") or random.randint(d.schema.min_output, d.schema.max_output)
    return d.attributes, inputs, outputs


@dataclass(frozen=True)
class _Chain:
    nodes: tuple = ()
    inputs: tuple = ()
    initializers: tuple = ()
    outputs: tuple = ()
    feeds: dict = field(default_factory=dict)

    def model(self):
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "chain", self.inputs, outputs, self.initializers)
        opset = 21 if any(node.op_type in _AT_OPSET_21 for node in self.nodes) else OPSET
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=11)

    def extended(self, random, op_type, x):
        attributes, arrays, count = _draw_node(random, op_type, x)
        step, names, inputs, initializers, feeds = len(self.nodes), [], [], [], {}
        for index, array in enumerate(arrays):
            name = "" if array is None else f"v{step - 1}_0" if array is x else f"x{step}_{index}"
            names.append(name)
            if not name.startswith("x"):
                continue
            if random.random() < (0.7 if index else 0.1):
                initializers.append(numpy_helper.from_array(array, name))
                continue
            share = random.choice([0, 0.5, 0.5, 1]) if index == 0 or array.ndim > 1 else 0
            sizes = [f"{name}_{axis}" if random.random() < share else size for axis, size in enumerate(array.shape)]
            inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), sizes))
            feeds[name] = array
        results = [f"v{step}_{index}" for index in range(count)]
        return _Chain(
            (*self.nodes, helper.make_node(op_type, names, results, f"{op_type}_{step}", **attributes)),
            (*self.inputs, *inputs),
            (*self.initializers, *initializers),
            (*(name for name in self.outputs if random.random() < 0.3), *results),
            self.feeds | feeds,
        )


def random_chain(seed):
    """The model, and one set of inputs for it."""
    drawer = random.Random(seed)
    chain, x, length = _Chain(), None, drawer.choice([1, 1, 2, 3])
    while len(chain.nodes) < length:
        op_type = drawer.choice(_op_types())
        takes = _types_of(onnx.defs.get_schema(op_type, OPSET).inputs[0])
        if x is not None and (x.dtype not in takes or x.ndim not in RANKS.get(op_type, range(7))):
            length -= drawer.random() < 0.1
            continue
        for _ in range(_TRIES):
            try:
                longer = chain.extended(drawer, op_type, x)
            except (ValueError, IndexError, ZeroDivisionError):  # The recipe has nothing for such an input.
                continue
            results = run_onnx_runtime(longer.model(), longer.feeds)
            if results is not None and all(each.size <= _MOST_ELEMENTS for each in results):
                chain, x = longer, results[-len(longer.nodes[-1].output)]
                break
    return onnx.shape_inference.infer_shapes(chain.model()), [chain.feeds]
