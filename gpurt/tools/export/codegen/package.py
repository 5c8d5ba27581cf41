"""Puts together the files of an exported package."""

from collections.abc import Sequence

import onnx_ir as ir

from gpurt.graph.dims import Dim
from gpurt.graph.facts import facts
from gpurt.kernels_cuda.launch.site import Target
from gpurt.plan.steps import Plan
from gpurt.support.specs import Spec
from gpurt.tools.export.codegen import element_types
from gpurt.tools.export.codegen.copies import copies_of
from gpurt.tools.export.codegen.folder import Files
from gpurt.tools.export.codegen.forward import Forward
from gpurt.tools.export.codegen.literals import listing, literal
from gpurt.tools.export.codegen.operators import Operators
from gpurt.tools.export.codegen.segments import Segments
from gpurt.tools.export.codegen.weights import Weights

_INIT = '''"""A model exported by gpurt. Call `run(x)`, or fill and run a `Predictor`."""

from .model import INPUTS, OUTPUTS, SHAPES, forward, load
from .runtime.exported.predictor import BasePredictor, Program
from .support.errors import Error

__all__ = ["INPUTS", "OUTPUTS", "Error", "Predictor", "run"]


class Predictor(BasePredictor):
    _program = Program(INPUTS, SHAPES, OUTPUTS, load, forward)


run = Predictor._program.run
'''

_MODEL = '''"""The model, one step after another. `w` holds the weights."""

from pathlib import Path

{ml_dtypes}import numpy as np

from . import {modules}
from .graph.shapes.numbers import array_of, scaled
from .numpy_ops.registry import Subgraph
from .runtime.exported.weights import map_weights
from .support.specs import Spec

{signature}


{forward}


def load():
    w = map_weights(Path(__file__).with_name("weights.bin"), weights.NBYTES, weights.CHECKSUM, weights.TABLE)
{custom_ops}    return {state}
'''
_MODULES = ("gpurt.graph.shapes.numbers", "gpurt.runtime.exported.predictor", "gpurt.runtime.exported.weights")

_PROJECT = """[build-system]
requires = ["setuptools>=64"]
build-backend = "setuptools.build_meta"

[project]
name = "{name}"
version = "1.0.0"
requires-python = ">=3.11"
dependencies = {dependencies}
{extras}
[tool.setuptools.packages.find]
include = ["{name}", "{name}.*"]
namespaces = false

[tool.setuptools.package-data]
"{name}" = ["weights.bin", "kernels/*"]
"""

_CUDA_EXTRAS = """
[project.optional-dependencies]
cuda13 = ["cupy-cuda13x>=14", "cuda-bindings==13.*", "cuda-toolkit[nvrtc,cudart,cccl]==13.*"]
cuda12 = ["cupy-cuda12x>=14", "cuda-bindings>=12.9,<13", "cuda-toolkit[nvrtc,cudart,cccl]>=12.8,<13"]
"""


def package_files(
    name: str, graph: ir.Graph, plan: Plan, inputs: Sequence[Spec], outputs: Sequence[Spec], target: Target | None
) -> Files:
    """With no target, the plan is for the CPU."""
    for_gpu = target is not None
    weights = Weights()
    segments, operators = Segments(weights), Operators(weights)
    forward = Forward(weights, segments, operators).function("forward", plan, ["w", "gpu"] if for_gpu else ["w"])
    with_ml_dtypes = element_types.needs_ml_dtypes(graph)
    has_custom_ops = bool(operators.custom)
    model = _MODEL.format(
        ml_dtypes="import ml_dtypes  # It teaches NumPy the names of its types.\n" * with_ml_dtypes,
        modules="custom_ops, " * has_custom_ops + "launches, " * for_gpu + "ops, weights",
        custom_ops="    custom_ops.define(w)\n" * has_custom_ops,
        signature=_signature(inputs, outputs, graph),
        forward="\n".join(forward),
        state="w, launches.open_gpu(w)" if for_gpu else "(w,)",
    )
    sources = {"__init__.py": _INIT, "model.py": model, "weights.py": weights.source(), **operators.files()}
    if target is not None:
        sources |= segments.files(target)
    copies = copies_of([*_MODULES, *operators.modules, *["gpurt.runtime.exported.gpu"] * for_gpu])
    dependencies = ["numpy>=2.0", *["ml-dtypes>=0.5"] * with_ml_dtypes, *["platformdirs>=4"] * for_gpu]
    dependencies += sorted(operators.user_code.requirements)
    project = _PROJECT.format(name=name, dependencies=dependencies, extras=_CUDA_EXTRAS * for_gpu)
    files: Files = {f"{name}/{path}": [text.encode()] for path, text in sources.items()}
    files |= {f"{name}/{path}": [content] for path, content in copies.items()}
    return files | {f"{name}/weights.bin": weights.pieces, "pyproject.toml": [project.encode()]}


def _signature(inputs: Sequence[Spec], outputs: Sequence[Spec], graph: ir.Graph) -> str:
    names: dict[Dim, str] = {}

    def shape(value: ir.Value) -> tuple[int | str, ...] | None:
        if (sizes := facts(value).shape) is None:
            return None
        return tuple(size if isinstance(size, int) else names.setdefault(size, f"open{len(names)}") for size in sizes)

    def row(spec: Spec) -> str:
        return f"Spec{literal((spec.name, spec.dtype, spec.shape))}"

    return "\n".join(
        [
            listing("INPUTS", map(row, inputs)),
            listing("OUTPUTS", map(row, outputs)),
            "# The shapes of the inputs that the code relies on. Sizes of one name must be equal.",
            listing("SHAPES", (literal(shape(value)) for value in graph.inputs)),
        ]
    )
