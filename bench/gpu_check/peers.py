"""PyTorch's side. It compiles while other workers use the GPU, and chooses cuDNN's algorithms when they do not."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

from bench import runners, targets
from bench.gpu_check.samples import Sample, checked_timing, network_samples, record_timing
from bench.gpu_check.workers import Link

# PyTorch keeps cuDNN's choices for each thread, so this one searches again, on a quiet GPU.
_TIMING_THREAD = ThreadPoolExecutor(1)
_MEMORY_SHARE = 0.1  # While ten of these get ready at once. cuDNN's search takes whatever it can get.


def pytorch(link: Link, name: str, *batches: int) -> None:
    is_headline = name in targets.HEADLINE
    headline = [
        ("headline", "fp16", "torch_graph"),
        ("fp32", "fp32", "torch_graph"),
        ("headline", "fp16", "torch_compile"),
    ]
    torch.cuda.set_device(link.options.device)
    torch.cuda.set_per_process_memory_fraction(_MEMORY_SHARE)
    for batch, sample in network_samples(name, batches).items():
        for stage, precision, runner in headline if is_headline else [("untuned", "fp16", "torch_graph")]:
            if stage not in link.options.stages:
                continue
            title = f"{name}:{batch} in {runner}"
            with link.attempting(stage, title), torch.no_grad():
                module, tensors = runners.tuned(
                    runners.Job(Path(), sample.inputs, link.options.device, precision, name)
                )
                call = torch.compile(module, dynamic=False) if runner == "torch_compile" else module
                call(*tensors)
                torch.cuda.synchronize()
                work = partial(_time, link, f"{name}:{batch}", precision, runner, call, tensors, sample)
                link.later(stage, title, lambda work=work: _TIMING_THREAD.submit(work).result())
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1.0)
    link.note("set-up", f"PyTorch is ready for {name} at batch {' and '.join(map(str, batches))}")


def _time(
    link: Link,
    workload: str,
    precision: str,
    runner: str,
    call: Callable[..., torch.Tensor],
    tensors: list[torch.Tensor],
    sample: Sample,
) -> None:
    with torch.cuda.device(link.options.device), torch.no_grad():
        result = checked_timing(link, runners.in_graph(call, tensors), runners.to_host, sample, precision)
    record_timing(link, workload, precision, runner, result)
