"""Writes a model in the forms that `gpurt export` offers."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from gpurt import trt
from gpurt.backends import cpu, cuda
from gpurt.build import settings as options
from gpurt.frontends import read_model
from gpurt.graph import standard
from gpurt.graph.facts import facts
from gpurt.kernels_cuda.launch.site import portable_target
from gpurt.model import declared_spec, half_type_of, inferred_spec, optimize_with
from gpurt.passes import optimize
from gpurt.passes.prepare.normalize import open_declared_sizes
from gpurt.passes.prepare.restore_form import restore_form
from gpurt.runtime.inputs import Signature
from gpurt.support.calibration_table import Calibration
from gpurt.support.errors import Error
from gpurt.support.files import draft_of
from gpurt.support.specs import Profile
from gpurt.tools.export import codegen


def _read(source: str, precision: str, calibration: Path | None) -> tuple[ir.Model, Calibration | None]:
    table, model = options.as_calibration(calibration, precision), read_model(source)
    options.check_quantized(model, precision, table)
    return model, table


def export_onnx(source: str, destination: Path, precision: str = "fp32", calibration: Path | None = None) -> None:
    """An existing file is replaced only by a complete new one."""
    model, table = _read(source, precision, calibration)
    if table is not None:
        names = [value.name or "" for value in model.graph.outputs]
        optimize(model, for_gpu=False, calibration=table, reader="file")
        restore_form(model, names)
    open_declared_sizes(model)
    standard.suit_onnx_runtime(model)
    if any(value.shape is None for value in model.graph.outputs):
        _declare_ranks(model.graph, optimize(read_model(source), for_gpu=False))
    if model.producer_name == "paddle":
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
    source: str, folder: Path, device: str = "cpu", precision: str = "fp32", calibration: Path | None = None
) -> str:
    """Gives the name to import. An earlier export in the folder is replaced only by a complete new one."""
    options.check_choices(precision, "native")
    if device not in ("cpu", "cuda"):
        raise Error(f"A package is exported for the device cpu or cuda, but found {device!r}. Choose one of those.")
    if device == "cpu" and precision not in ("fp32", "int8"):
        raise Error(f"A package for the CPU computes in fp32, not {precision}. Add --device cuda, or drop --precision.")
    codegen.check_replaceable(folder)
    name = codegen.package_name(folder)
    model, table = _read(source, precision, calibration)
    target = portable_target(allows_tf32=precision == "tf32") if device == "cuda" else None
    inputs, outputs = (list(map(declared_spec, values)) for values in (model.graph.inputs, model.graph.outputs))
    graph = optimize_with(model, options.Settings(calibration=table), precision, for_gpu=target is not None)
    plan = cpu.make_plan(graph) if target is None else cuda.make_plan(graph, target)
    outputs = list(map(inferred_spec, outputs, graph.outputs))
    codegen.replace_folder(folder, codegen.package_files(name, graph, plan, inputs, outputs, target))
    return name


def export_engines(
    source: str,
    folder: Path,
    precision: str,
    profiles: Sequence[Mapping[str, Profile]],
    calibration: Path | None = None,
) -> trt.BuildReport:
    """`gpurt.load(cache_dir=folder)` then finds the engines."""
    options.check_choices(precision, "tensorrt")
    model, table = _read(source, precision, calibration)
    specs = list(map(declared_spec, model.graph.inputs))
    graph = optimize(
        model, for_gpu=True, half_type=half_type_of(precision, for_gpu=True), calibration=table, reader="tensorrt"
    )
    for profile in profiles:
        Signature(specs, [facts(value).shape for value in graph.inputs]).check_profile(profile)
    report = trt.build_engines(graph, profiles, trt.TensorRtOptions(cache_dir=folder), allows_tf32=precision == "tf32")
    if not report.engines:
        raise Error(f"No part of the model could go into an engine, so use the native backend. {report}")
    return report
