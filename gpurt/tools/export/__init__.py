"""Writes a model in the forms that `gpurt export` offers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from gpurt import trt
from gpurt.build.assemble import build_engines, make_plan
from gpurt.build.lower import lower
from gpurt.build.settings import Settings, choose_settings
from gpurt.frontends import read_model
from gpurt.graph import standard
from gpurt.graph.facts import facts
from gpurt.graph.shapes.declared import DeclaredSizes
from gpurt.kernels_cuda.launch.site import PORTABLE_TARGET
from gpurt.passes.prepare.tie_sizes import restore_size_names
from gpurt.support.errors import Error
from gpurt.support.files import draft_of
from gpurt.support.specs import Profile
from gpurt.tools.export import codegen


def export_onnx(source: str, destination: Path, precision: str = "fp32", calibration: Path | None = None) -> None:
    """An existing file is replaced only by a complete new one."""
    settings = choose_settings("cpu", precision, "onnxruntime", calibration=calibration)
    imported = read_model(source)
    model = lower(imported, settings).model
    restore_size_names(model.graph)
    standard.suit_onnx_runtime(model)
    if any(value.shape is None for value in model.graph.outputs):
        _declare_ranks(model.graph, lower(source, Settings()).graph)
    if imported.sizes is DeclaredSizes.ADVICE:  # Paddle wrote no ONNX file.
        model.producer_name = "gpurt"
    with draft_of(destination, "model.onnx") as draft:
        standard.save(model, draft)


def _declare_ranks(graph: ir.Graph, inferred: ir.Graph) -> None:
    """ONNX's checker wants each output's rank. Where that depends on the sizes, it gets Paddle's declared one."""
    for value, twin in zip(graph.outputs, inferred.outputs, strict=True):
        shape = facts(twin).shape
        shape = value.meta.get("declared_shape") if shape is None else shape
        if value.shape is None and shape is not None:
            value.shape = ir.Shape([None] * len(shape))


def export_python(
    source: str | Path,
    folder: str | Path,
    device: str = "cpu",
    precision: str = "fp32",
    calibration: str | Path | None = None,
) -> str:
    """Writes a model as a Python package that runs without gpurt, and gives the name to import.

    An earlier export in the folder is replaced only by a complete new one.
    """
    target = replace(PORTABLE_TARGET, fast_paths=frozenset())  # A package runs no self-check.
    settings = choose_settings(target if device == "cuda" else "cpu", precision, calibration=calibration)
    if device not in ("cpu", "cuda"):
        raise Error(f"A package is exported for the device cpu or cuda, but found {device!r}. Choose one of those.")
    if device == "cpu" and precision not in ("fp32", "int8"):
        raise Error(f"A package for the CPU computes in fp32, not {precision}. Add --device cuda, or drop --precision.")
    codegen.check_replaceable(folder := Path(folder))
    name = codegen.package_name(folder)
    lowered = lower(source, settings)
    plan = make_plan(lowered)
    files = codegen.package_files(name, lowered.graph, plan, lowered.inputs, lowered.outputs, settings.target)
    codegen.replace_folder(folder, files)
    return name


def export_engines(
    source: str,
    folder: Path,
    precision: str,
    profiles: Sequence[Mapping[str, Profile]],
    calibration: Path | None = None,
) -> trt.BuildReport:
    """`gpurt.load(cache_dir=folder)` then finds the engines."""
    tensorrt = trt.TensorRtOptions(cache_dir=folder)
    settings = choose_settings(
        PORTABLE_TARGET, precision, "tensorrt", profiles, calibration=calibration, tensorrt=tensorrt
    )
    report = build_engines(lower(source, settings))
    if not report.engines:
        raise Error(f"No part of the model could go into an engine, so use the native backend. {report}")
    return report
