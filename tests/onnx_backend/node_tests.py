"""ONNX's node tests through `gpurt.onnx_backend`. As a program, it prints the counts in docs/reference/onnx.md."""

import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from gpurt import numpy_ops, onnx_backend
from gpurt.frontends import read_bytes
from gpurt.graph.edit import walk
from tests.passes.running import host_ops


def load_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The generators overflow on purpose.
        return load_model_tests(kind="node")


def _as_numpy(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _assert_was_foreseen(spec, output):
    """Kernels trust the types and sizes that are worked out at load."""
    if spec.dtype is not None and spec.shape is not None:
        assert output.dtype == spec.dtype, f"{spec} has the type {output.dtype}"
        pairs = zip(spec.shape, output.shape, strict=True)
        assert all(isinstance(size, str) or size == found for size, found in pairs), f"{spec} has {output.shape}"


def failure(case, device="CPU"):
    """The error, or None if the case passes."""
    try:
        prepared = onnx_backend.prepare(case.model, device)
        for inputs, expected in case.data_sets:
            actual = prepared.run(list(map(_as_numpy, inputs)))
            Runner.assert_similar_outputs(list(map(_as_numpy, expected)), actual, case.rtol, case.atol)
            for spec, output in zip(prepared.model.outputs, actual, strict=True):
                _assert_was_foreseen(spec, output)
    except Exception as error:
        return error
    return None


def main():
    counts = Counter()
    for case in load_cases():
        counts["cases"] += 1
        if failure(case) is None:
            counts["pass"] += 1
            if not any(map(numpy_ops.reference_reason, walk(read_bytes(case.model.SerializeToString()).graph))):
                counts["pass with gpurt's own ops alone"] += 1
                counts["pass, and a GPU's plan has no fallback to the host"] += not host_ops(case.model)
    print(f"onnx {onnx.__version__}", *(f"{count:6d} {name}" for name, count in counts.items()), sep="\n")


if __name__ == "__main__":
    main()
