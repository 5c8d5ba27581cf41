"""Puts together the files of an exported package."""

from collections.abc import Sequence

import onnx_ir as ir

from gpurt.graph.dims import Dim
from gpurt.graph.facts import facts
from gpurt.kernels_cuda.launch.site import Target
from gpurt.plan.steps import Plan
from gpurt.support.specs import Spec
from gpurt.tools.export.codegen import element_types
from gpurt.tools.export.codegen.excerpts import Excerpts, exported_name
from gpurt.tools.export.codegen.folder import Files
from gpurt.tools.export.codegen.forward import Forward
from gpurt.tools.export.codegen.literals import listing, literal
from gpurt.tools.export.codegen.operators import operators_source
from gpurt.tools.export.codegen.segments import Segments
from gpurt.tools.export.codegen.weights import Weights

_RUNTIME = "gpurt.tools.export.codegen.runtime"
_REPLACEMENTS = {
    "op": f"from {_RUNTIME}.calls import op",
    "gpurt.numpy_ops.control.control_flow.facts": f"from {_RUNTIME}.bodies import facts",
    "Subgraph": f"from {_RUNTIME}.bodies import Subgraph",
    "gpurt.device.compiler._with_progress": "def _with_progress(binaries, total):\n    return binaries",
}

_INIT = '''"""A model exported by gpurt. Call `run(x)`, or fill and run a `Predictor`."""

from .support.errors import Error
from .model import INPUTS, OUTPUTS, SHAPES, forward, load
from .runtime.predictor import BasePredictor, Program

__all__ = ["INPUTS", "OUTPUTS", "Error", "Predictor", "run"]


class Predictor(BasePredictor):
    _program = Program(INPUTS, SHAPES, OUTPUTS, load, forward)


run = Predictor._program.run
'''

_LOAD = """def load():
    w = map_weights(Path(__file__).with_name("weights.bin"), weights.NBYTES, weights.CHECKSUM, weights.TABLE)
    return {state}
"""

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
    segments = Segments(weights)
    forward = Forward(weights, segments)
    function = "\n".join(forward.function("forward", plan, ["w", "gpu"] if for_gpu else ["w"]))

    with_ml_dtypes = element_types.needs_ml_dtypes(graph)
    excerpts = _new_excerpts(with_ml_dtypes=with_ml_dtypes)
    imports = [(f"{_RUNTIME}.weights", "map_weights"), ("gpurt.support.specs", "Spec")]
    imports += [(f"{_RUNTIME}.bodies", "Subgraph")] * forward.has_bodies
    imports += [("gpurt.graph.shapes.numbers", "array_of"), ("gpurt.graph.shapes.numbers", "scaled")] * for_gpu
    others = [(f"{_RUNTIME}.predictor", "BasePredictor"), *[(f"{_RUNTIME}.gpu", "Gpu")] * for_gpu]
    for module, definition in (*imports, *others):
        excerpts.take(module, definition)
    header = [
        '"""The model, one step after another. `w` holds the weights."""\n',
        "from pathlib import Path\n",
        *["import ml_dtypes  # It teaches NumPy the names of its types."] * with_ml_dtypes,
        "import numpy as np\n",
        f"from . import {'launches, ' * for_gpu}ops, weights",
        *(f"from .{exported_name(module)} import {definition}" for module, definition in sorted(imports)),
        "",
        _signature(inputs, outputs, graph),
    ]
    load = _LOAD.format(state="w, launches.open_gpu(w)" if for_gpu else "(w,)")
    sources = {
        "__init__.py": _INIT,
        "model.py": "\n\n\n".join(["\n".join(header), function, load]),
        "ops.py": operators_source(forward.op_names, excerpts),
        "weights.py": weights.source(),
    }
    sources |= excerpts.files()
    if target is not None:
        sources |= segments.files(target)
        # Its advice on what to install must name this package's extras.
        sources["device/driver.py"] = sources["device/driver.py"].replace('"gpurt[', '"EXPORTED_FOLDER[')
    dependencies = ["numpy>=2.0", *["ml-dtypes>=0.5"] * with_ml_dtypes, *["platformdirs>=4"] * for_gpu]
    project = _PROJECT.format(name=name, dependencies=dependencies, extras=_CUDA_EXTRAS * for_gpu)
    files: Files = {f"{name}/{path}": [text.encode()] for path, text in sources.items()}
    return files | {f"{name}/weights.bin": weights.pieces, "pyproject.toml": [project.encode()]}


def _new_excerpts(*, with_ml_dtypes: bool) -> Excerpts:
    lookup = element_types.lookup_source(with_ml_dtypes=with_ml_dtypes)
    replacements = _REPLACEMENTS | {"gpurt.numpy_ops.dtypes.numpy_dtype": lookup}
    if with_ml_dtypes:
        return Excerpts({"numpy", "ml_dtypes", "platformdirs"}, replacements)
    return Excerpts(
        {"numpy", "platformdirs"}, replacements | {"ml_dtypes": f"from {_RUNTIME} import absent_types as ml_dtypes"}
    )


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
