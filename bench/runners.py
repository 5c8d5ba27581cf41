"""gpurt and its peers, each set up to run a network on inputs that are already on the device."""

import copy
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytest
import torch
from torch import nn
from torch.fx.experimental.optimization import fuse

import gpurt
from bench.export import exported
from bench.networks import Encoder, Inputs, build
from gpurt.timing import Work, resident

_WARM_UPS = 3


def to_host(result: Any) -> np.ndarray:
    """The one output of any runner's call."""
    if isinstance(result, dict):
        (result,) = result.values()
    if isinstance(result, torch.Tensor):
        return result.float().cpu().numpy()
    return result if isinstance(result, np.ndarray) else result.get()


@contextmanager
def gpurt_runner(name: str, inputs: Inputs, device: str, precision: str) -> Iterator[Work]:
    model = gpurt.load(exported(name), device=device, precision=precision)
    assert (model.device, model.precision) == (device, precision)
    with resident(model, inputs) as work:
        yield work


@contextmanager
def tensorrt_runner(name: str, inputs: Inputs, device: str, precision: str) -> Iterator[Work]:
    """gpurt's TensorRT backend, with engines for this one shape. Where none can run, the column stays empty."""
    shapes = {key: gpurt.Profile(*[array.shape] * 3) for key, array in inputs.items()}
    try:
        model = gpurt.load(exported(name), device, precision, "tensorrt", shapes, strict_shapes=True)
    except gpurt.Error as error:
        pytest.skip(str(error))
    if not model._executor.report.engines:
        pytest.skip(f"no engine runs here: {model._executor.report}")
    with resident(model, inputs) as work:
        yield work


@contextmanager
def onnxruntime_runner(name: str, inputs: Inputs, device: str, precision: str) -> Iterator[Work]:
    import onnxruntime  # Only a CPU run needs it.

    session = onnxruntime.InferenceSession(exported(name), providers=["CPUExecutionProvider"])
    yield Work(lambda: session.run(None, inputs)[0])


@contextmanager
def torch_eager(name: str, inputs: Inputs, device: str, precision: str) -> Iterator[Work]:
    with torch.cuda.device(device):
        module, tensors = _tuned(name, inputs, device)
        with torch.inference_mode():
            yield Work(lambda: module(*tensors), torch.cuda.current_stream().synchronize)


@contextmanager
def torch_graph(name: str, inputs: Inputs, device: str, precision: str) -> Iterator[Work]:
    with torch.cuda.device(device), torch.no_grad():
        module, tensors = _tuned(name, inputs, device)
        yield _captured(module, tensors)


@contextmanager
def torch_compile(name: str, inputs: Inputs, device: str, precision: str) -> Iterator[Work]:
    torch.compiler.reset()  # Otherwise earlier workloads count towards the limit on recompiling.
    with torch.cuda.device(device), torch.no_grad():
        module, tensors = _tuned(name, inputs, device)
        yield _captured(torch.compile(module, dynamic=False), tensors)


RUNNERS = {
    "gpurt": gpurt_runner,
    "torch_eager": torch_eager,
    "torch_graph": torch_graph,
    "torch_compile": torch_compile,
    "tensorrt": tensorrt_runner,
    "onnxruntime": onnxruntime_runner,
}
CPU_RUNNERS = ("gpurt", "onnxruntime")
GPU_RUNNERS = ("gpurt", "torch_eager", "torch_graph", "torch_compile", "tensorrt")


class _BroadcastMask(nn.Module):
    """Given a 2-D mask, transformers reads it on the host and expands it. One of rank 4 goes straight to attention."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.encoder(input_ids, attention_mask[:, None, None].bool())


def _tuned(name: str, inputs: Inputs, device: str) -> tuple[nn.Module, list[torch.Tensor]]:
    """PyTorch's best settings: fp16 throughout, folded batch norms, channels last, and cuDNN's search."""
    torch.backends.cudnn.benchmark = True
    module = copy.deepcopy(build(name))
    tensors = [torch.from_numpy(array).to(device) for array in inputs.values()]
    if isinstance(module, Encoder):
        return _BroadcastMask(module).to(device, torch.float16), tensors
    # Folding makes new parameters, which would ask for gradients.
    module = fuse(module).requires_grad_(False).to(device, torch.float16, memory_format=torch.channels_last)
    return module, [tensor.to(torch.float16, memory_format=torch.channels_last) for tensor in tensors]


def _captured(module: Callable[..., torch.Tensor], tensors: list[torch.Tensor]) -> Work:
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

    return Work(replay, torch.cuda.current_stream().synchronize)
