"""gpurt and its peers, each set up to run a network on inputs that are already on the device."""

import copy
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.fx.experimental.optimization import fuse

import gpurt
from bench.networks import Encoder, Inputs, build
from gpurt import inference
from gpurt.backends.onnx_runtime import CUDA_PROVIDER
from gpurt.tools.profiling.timing import Work, resident

_WARM_UPS = 3


def to_host(result: Any) -> np.ndarray:
    """The one output of any runner's call."""
    if isinstance(result, dict):
        (result,) = result.values()
    if hasattr(result, "copy_outputs_to_cpu"):
        return result.copy_outputs_to_cpu()[0]
    if isinstance(result, torch.Tensor):
        return result.float().cpu().numpy()
    return result if isinstance(result, np.ndarray) else result.get()


@dataclass(frozen=True)
class Job:
    path: Path
    inputs: Inputs
    device: str
    precision: str
    network: str | None = None  # Its name, if PyTorch has it too.
    on_host: bool = False  # Whether a call starts and ends in pinned host memory.

    @property
    def gpu_index(self) -> int:
        return int(self.device.removeprefix("cuda:"))


@contextmanager
def gpurt_runner(job: Job) -> Iterator[Work]:
    if job.on_host:
        yield _predictor_call(job)
        return
    model = gpurt.load(job.path, device=job.device, precision=job.precision)
    assert (model.device, model.precision) == (job.device, job.precision)
    with resident(model, job.inputs) as work:
        yield work


def _predictor_call(job: Job) -> Work:
    if job.precision == "tf32":
        pytest.skip("a predictor has no tf32")
    config, kinds = inference.Config(str(job.path)), inference.PrecisionType
    config.enable_use_gpu(0, job.gpu_index, kinds.Half if job.precision == "fp16" else kinds.Float32)
    predictor = inference.create_predictor(config)
    for name, array in job.inputs.items():
        handle = predictor.get_input_handle(name)
        handle.reshape(array.shape)
        handle.mutable_data(inference.PlaceType.CPU)[...] = array
    output = predictor.get_output_handle(predictor.get_output_names()[0])
    return Work(lambda: (predictor.run(), output.copy_to_cpu())[1])


@contextmanager
def tensorrt_runner(job: Job) -> Iterator[Work]:
    """gpurt's TensorRT backend, with engines for this one shape. Where none can run, the column stays empty."""
    shapes = {key: gpurt.Profile(*[array.shape] * 3) for key, array in job.inputs.items()}
    try:
        model = gpurt.load(job.path, job.device, job.precision, "tensorrt", shapes, strict_shapes=True)
    except gpurt.Error as error:
        pytest.skip(str(error))
    if not model._executor.report.engines:
        pytest.skip(f"no engine runs here: {model._executor.report}")
    with resident(model, job.inputs) as work:
        yield work


@contextmanager
def onnxruntime_runner(job: Job) -> Iterator[Work]:
    onnxruntime = pytest.importorskip("onnxruntime")
    if job.device == "cpu":
        session = onnxruntime.InferenceSession(job.path, providers=["CPUExecutionProvider"])
        yield Work(lambda: session.run(None, job.inputs)[0])
        return
    if CUDA_PROVIDER not in onnxruntime.get_available_providers():
        pytest.skip("this ONNX Runtime has no CUDA provider")
    model = onnx.load(job.path)
    if job.precision == "fp16":
        from onnxruntime.transformers.float16 import convert_float_to_float16

        model = convert_float_to_float16(model, keep_io_types=True)
    options = {"device_id": job.gpu_index, "use_tf32": int(job.precision == "tf32")}
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=[(CUDA_PROVIDER, options)])
    if CUDA_PROVIDER not in session.get_providers():
        pytest.skip("ONNX Runtime's CUDA provider did not load")
    binding = session.io_binding()
    values = {key: onnxruntime.OrtValue.ortvalue_from_numpy(x, "cuda", job.gpu_index) for key, x in job.inputs.items()}
    for key, value in values.items():
        binding.bind_ortvalue_input(key, value)
    binding.bind_output(session.get_outputs()[0].name, "cuda", job.gpu_index)
    yield Work(lambda: (session.run_with_iobinding(binding), binding)[1])  # The run itself waits.


@contextmanager
def torch_eager(job: Job) -> Iterator[Work]:
    with torch.cuda.device(job.device):
        module, tensors = tuned(job)
        with torch.inference_mode():
            yield _placed(job, lambda: module(*tensors), tensors)


@contextmanager
def torch_graph(job: Job) -> Iterator[Work]:
    with torch.cuda.device(job.device), torch.no_grad():
        module, tensors = tuned(job)
        yield _placed(job, _captured(module, tensors), tensors)


@contextmanager
def torch_compile(job: Job) -> Iterator[Work]:
    torch.compiler.reset()  # Otherwise earlier workloads count towards the limit on recompiling.
    with torch.cuda.device(job.device), torch.no_grad():
        module, tensors = tuned(job)
        yield _placed(job, _captured(torch.compile(module, dynamic=False), tensors), tensors)


RUNNERS = {
    "gpurt": gpurt_runner,
    "torch_eager": torch_eager,
    "torch_graph": torch_graph,
    "torch_compile": torch_compile,
    "tensorrt": tensorrt_runner,
    "onnxruntime": onnxruntime_runner,
}
CPU_RUNNERS = ("gpurt", "onnxruntime")
FILE_RUNNERS = ("gpurt", "tensorrt", "onnxruntime")
HOST_RUNNERS = ("gpurt", "torch_graph", "torch_compile")


class _BroadcastMask(nn.Module):
    """Given a 2-D mask, transformers reads it on the host and expands it. One of rank 4 goes straight to attention."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.encoder(input_ids, attention_mask[:, None, None].bool())


def tuned(job: Job) -> tuple[nn.Module, list[torch.Tensor]]:
    """PyTorch's best settings: one type throughout, folded batch norms, channels last, and cuDNN's search."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = job.precision == "tf32"
    dtype = torch.float16 if job.precision == "fp16" else torch.float32
    module = copy.deepcopy(build(job.network))
    tensors = [torch.from_numpy(array).to(job.device) for array in job.inputs.values()]
    if isinstance(module, Encoder):
        return _BroadcastMask(module).to(job.device, dtype), tensors
    if any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules()):
        module = fuse(module).requires_grad_(False)  # Folding makes new parameters, which would ask for gradients.
    module = module.to(job.device, dtype, memory_format=torch.channels_last)
    return module, [tensor.to(dtype, memory_format=torch.channels_last) for tensor in tensors]


def _placed(job: Job, call: Callable[[], torch.Tensor], tensors: list[torch.Tensor]) -> Work:
    """From the host, it moves the same bytes as gpurt: the model's own types, both ways."""
    synchronize = torch.cuda.current_stream().synchronize
    if not job.on_host:
        return Work(call, synchronize)
    sources = [torch.from_numpy(array).pin_memory() for array in job.inputs.values()]
    result = torch.empty(call().shape, pin_memory=True)

    def round_trip() -> torch.Tensor:
        for tensor, source in zip(tensors, sources, strict=True):
            tensor.copy_(source.to(job.device, non_blocking=True))
        return result.copy_(call().float(), non_blocking=True)

    return Work(round_trip, synchronize)


def in_graph(module: Callable[..., torch.Tensor], tensors: list[torch.Tensor]) -> Work:
    return Work(_captured(module, tensors), torch.cuda.current_stream().synchronize)


def _captured(module: Callable[..., torch.Tensor], tensors: list[torch.Tensor]) -> Callable[[], torch.Tensor]:
    """A bare replay, with no copy in or out: the least that a call through a CUDA graph can cost."""
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for _ in range(_WARM_UPS):
            module(*tensors)
    torch.cuda.synchronize()
    gc.collect()  # Freeing an earlier runner's GPU memory in mid-capture would spoil the capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = module(*tensors)

    def replay(kept_alive: object = (module, tensors)) -> torch.Tensor:
        graph.replay()
        return output

    return replay
