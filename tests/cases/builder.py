"""Small ONNX models with open sizes, written as Python functions."""

import itertools
import math

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Builder:
    """`g.Relu(x)` adds a node and gives its output's name. Keywords are attributes, but for `outputs`, a count.

    An input of a node is a name, None, or a constant: an array, a Python int or list of ints (int64), or a
    Python float or list of floats (float32).
    """

    def __init__(self, opset=23):
        self.opset = opset
        self._nodes, self._initializers, self._inputs = [], [], {}
        self._serials = itertools.count()
        self._random = np.random.default_rng(0)

    def input(self, *shape, dtype=np.float32, fill=None):
        """A string in `shape` names an open size. `fill(random, shape, sizes)` gives values; the default is normal."""
        name = f"x{len(self._inputs)}"
        self._inputs[name] = (shape, np.dtype(dtype), fill)
        return name

    def normal(self, *shape, scale=1.0):
        return (self._random.standard_normal(shape) * scale).astype(np.float32)

    def weight(self, *shape, fan_in=None):
        """Scaled so that a layer's output stays near 1."""
        return self.normal(*shape, scale=(fan_in or math.prod(shape[1:])) ** -0.5)

    def constant(self, value):
        if not isinstance(value, np.ndarray | np.generic):
            value = np.array(value)
            value = value.astype(np.float32) if value.dtype.kind == "f" else value
        name = f"c{next(self._serials)}"
        self._initializers.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def __getattr__(self, op_type):
        if not op_type[0].isupper():
            raise AttributeError(op_type)

        def add(*inputs, outputs=1, **attributes):
            names = [each if isinstance(each, str) else "" if each is None else self.constant(each) for each in inputs]
            results = [f"v{next(self._serials)}" for _ in range(outputs)]
            self._nodes.append(helper.make_node(op_type, names, results, f"{op_type}_{results[0]}", **attributes))
            return results[0] if outputs == 1 else results

        return add

    def subgraph(self, build, *inputs):
        """The graph of `build(*names)`, for If or Loop. `inputs` are (dtype, shape) pairs."""
        outer, self._nodes = self._nodes, []
        declared = [_declare(f"v{next(self._serials)}", shape, np.dtype(dtype)) for dtype, shape in inputs]
        results = [self.Identity(name) for name in _as_list(build(*(each.name for each in declared)))]
        nodes, self._nodes = self._nodes, outer
        return helper.make_graph(nodes, "body", declared, [onnx.ValueInfoProto(name=name) for name in results])

    def model(self, outputs):
        inputs = [_declare(name, shape, dtype) for name, (shape, dtype, _) in self._inputs.items()]
        declared = [onnx.ValueInfoProto(name=name) for name in _as_list(outputs)]
        graph = helper.make_graph(self._nodes, "case", inputs, declared, self._initializers)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=11)
        return onnx.shape_inference.infer_shapes(model)

    def feeds(self, sizes, seed=0):
        random = np.random.default_rng([seed, *sizes.values()])
        feeds = {}
        for name, (declared, dtype, fill) in self._inputs.items():
            shape = tuple(sizes[size] if isinstance(size, str) else size for size in declared)
            if fill is not None:
                values = fill(random, shape, sizes)
            elif dtype.kind in "biu":
                values = random.integers(-9 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 10, shape)
            else:
                values = random.standard_normal(shape)
            feeds[name] = np.asarray(values).astype(dtype)
        return feeds


def _declare(name, shape, dtype):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def _as_list(names):
    return [names] if isinstance(names, str) else list(names)
