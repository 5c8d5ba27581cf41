"""A small model whose answer is known, for each backend to run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gpurt.support.errors import Error

SIDE = 16
X, WEIGHT = np.random.default_rng(0).standard_normal((2, SIDE, SIDE), np.float32) / 4
_TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2}


@contextmanager
def model_file() -> Iterator[Path]:
    import onnx.parser

    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> trial (float[{SIDE}, {SIDE}] x) => (float[{SIDE}, {SIDE}] y)'
        "{ linear = MatMul(x, weight) activated = Tanh(linear) y = Add(activated, x) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "weight"))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "trial.onnx"))
        yield path


def run(device: str, precision: str = "fp32", backend: str = "native") -> str:
    """Raises unless every answer is right. Gives the model's `explain()`."""
    from gpurt.model import load

    with model_file() as path:
        model = load(path, device, precision, backend, cache_dir=path.parent)
    for _ in range(3):  # Later calls may take other routes than the first.
        require_close(model(X), np.tanh(X.astype(np.float64) @ WEIGHT) + X, precision)
    return model.explain()


def require_close(found: np.ndarray, expected: np.ndarray, precision: str = "fp32") -> None:
    if not (error := np.abs(found - expected).max()) <= _TOLERANCES[precision]:
        raise Error(f"It ran, but its answer in {precision} is wrong by {error:.3g}.")
