"""From a Config's choices to a model."""

import functools
import os
from pathlib import Path

import onnx_ir as ir

from gpurt.build.loading import build
from gpurt.build.settings import Settings
from gpurt.build.stages import ModelFiles
from gpurt.device import open_device
from gpurt.device.cache import caching_in
from gpurt.frontends import Imported, locate, read_bytes, read_file
from gpurt.graph.quantization import is_quantized
from gpurt.inference.calibrating import TableRecorder
from gpurt.inference.config import Choices
from gpurt.inference.enums import PrecisionType
from gpurt.inference.op_names import onnx_ops
from gpurt.model import Model
from gpurt.support.errors import Error
from gpurt.support.notices import say_once
from gpurt.support.specs import Profile
from gpurt.trt import TensorRtOptions, shape_ranges

_PRECISIONS = {PrecisionType.Half: "fp16", PrecisionType.Bfloat16: "bf16"}


def build_model(choices: Choices) -> tuple[Model, TableRecorder | None]:
    """The recorder, if there is one, is to be given each run's inputs."""
    gpu = open_device(choices.gpu_device_id) if choices.use_gpu else None
    read = functools.cache(lambda: _read(choices))  # The graph cache may make it needless.
    backend, precision = "onnxruntime" if choices.use_onnxruntime else "native", choices.precision
    if choices.use_tensorrt and backend == "native":
        if gpu is None:
            say_once("TensorRT is left out, as enable_use_gpu was not called.")
        elif not choices.collects_shapes:
            backend = "tensorrt"
        precision = choices.tensorrt_precision or precision
    recorder, table = None, None
    if (
        precision is PrecisionType.Int8
        and backend == "tensorrt"
        and choices.calibrates
        and not is_quantized(read().graph)
    ):
        recorder = TableRecorder(_read(choices), choices)
        if not recorder.has_layers or (table := recorder.saved_table()) is not None:
            recorder = None
        else:
            recorder.start()
            backend = "native"
    if precision is PrecisionType.Int8 and gpu is not None and not (recorder or table):
        say_once("Int8 runs the quantisation that is in the model. Layers that have none stay in float32.")
    profile = _profile(choices, read().graph) if backend == "tensorrt" else {}
    settings = Settings(
        gpu,
        _PRECISIONS.get(precision, "fp32") if table is None else "int8",
        backend,
        (profile,) if profile else (),
        fuses=choices.ir_optim or (backend == "onnxruntime" and choices.ort_optimization),
        fp32_ops=onnx_ops(choices.fp32_ops, "exp_disable_mixed_precision_ops"),
        calibration=table,
        threads=choices.threads,
        tensorrt=TensorRtOptions(
            min_subgraph_size=choices.tensorrt_min_subgraph_size,
            excluded_ops=onnx_ops(choices.tensorrt_excluded_ops, "exp_disable_tensorrt_ops"),
            workspace_bytes=choices.tensorrt_workspace or None,
            cache_dir=choices.cache_dir or None,
        ),
    )
    with caching_in(choices.cache_dir or None):
        source = read() if choices.buffers is not None or choices.use_tensorrt else _files(choices)
        return Model(build(source, settings)), recorder


def _files(choices: Choices) -> ModelFiles:
    if choices.prog_file and choices.params_file:
        return ModelFiles(Path(os.path.expanduser(choices.prog_file)), os.path.expanduser(choices.params_file))
    if not (choices.prog_file or choices.model_dir):
        raise Error("The Config names no model. Give its folder or files to Config(...), or call set_model.")
    return ModelFiles(locate(choices.prog_file or choices.model_dir))


def _read(choices: Choices) -> Imported:
    if choices.buffers is not None:
        return read_bytes(*choices.buffers)
    files = _files(choices)
    return read_file(files.program, files.parameters)


def _profile(choices: Choices, graph: ir.Graph) -> dict[str, Profile]:
    """Paddle needs the ranges of inner tensors too. Here they are derived, so any that are given are passed over."""
    inputs = {value.name for value in graph.inputs}
    inner = {value.name for node in graph.all_nodes() for value in node.outputs} - inputs
    profile = {}
    if choices.uses_tuned_shapes and os.path.exists(os.path.expanduser(choices.shape_range_path)):
        stored = shape_ranges.read_ranges(choices.shape_range_path)
        profile = {name: each for name, each in stored.items() if name in inputs}
    return profile | {name: each for name, each in choices.profile.items() if name not in inner}
