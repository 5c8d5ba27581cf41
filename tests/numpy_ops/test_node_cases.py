"""ONNX's own node test cases, for every op in the registry."""

import collections
import warnings

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx.backend.test.loader import load_model_tests

from gpurt import numpy_ops
from tests.numpy_ops.evaluation import assert_same, run_graph

# These have no node case of their own with a fixed result. test_randomness.py and test_sequences.py cover them.
WITHOUT_CASES = {
    "Bernoulli",
    "ConcatFromSequence",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "SequenceAt",
    "SequenceEmpty",
    "SequenceErase",
    "SequenceLength",
}
# Ops whose older form is rewritten when a model is read, each with the first opset that needs no rewriting.
CURRENT_FORM = {"DFT": 20, "Dropout": 12, "ReduceMax": 18, "ReduceMean": 18, "Scan": 9, "Unsqueeze": 13}


def is_disputed(name):
    # This case counts what ceil_mode adds as padding. ONNX Runtime does not, and test_pooling.py holds us to that.
    if name == "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True":
        return True
    # The expansion takes log(sum), which cannot reach the precision that these expect of the op itself.
    return "small_log_probability" in name and "expanded" in name


def applies(case, model):
    opset = model.opset_imports.get("", 0)
    nodes = list(model.graph.all_nodes())
    return (
        all(node.domain == "" and node.op_type in numpy_ops.op_names() for node in nodes)
        and all(opset >= CURRENT_FORM.get(node.op_type, 0) for node in nodes)
        and not any(map(numpy_ops.is_random, nodes) if "zero_ratio" not in case.name else ())
        and not is_disputed(case.name)
    )


@pytest.fixture(scope="module")
def cases_by_op():
    """Each case is under every op that it uses. Those that spell one op out in others are under "expanded"."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The generators overflow on purpose.
        cases = load_model_tests(kind="node")
    found = collections.defaultdict(list)
    for case in cases:
        model = ir.from_proto(case.model)
        if applies(case, model):
            for key in {"expanded"} if "expanded" in case.name else {node.op_type for node in model.graph.all_nodes()}:
                found[key].append((case, model.graph))
    return found


def as_numpy(value):
    if isinstance(value, list | tuple):
        return [as_numpy(each) for each in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def tolerance(case, expected):
    """ONNX's attention cases round to 16 bits at every step. We round once, so we differ by a few last places."""
    dtype = getattr(expected, "dtype", None)
    if "attention" in case.name and dtype in (np.float16, ml_dtypes.bfloat16):
        return 3 * float(ml_dtypes.finfo(dtype).eps)
    return case.rtol


@pytest.mark.parametrize("name", [*sorted(set(numpy_ops.op_names()) - WITHOUT_CASES), "expanded"])
def test_node_cases(name, cases_by_op):
    if name != "expanded" and not onnx.defs.has(name):
        pytest.skip("this op is newer than the installed onnx")
    assert cases_by_op[name]
    for case, graph in cases_by_op[name]:
        for inputs, outputs in case.data_sets:
            try:
                for actual, expected in zip(run_graph(graph, {}, *as_numpy(inputs)), as_numpy(outputs), strict=True):
                    assert_same(actual, expected, tolerance(case, expected), case.atol)
            except Exception as error:
                error.add_note(f"in {case.name}")
                raise
