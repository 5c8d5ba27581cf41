"""gpurt's fp16 GEMM against cuBLASLt, each with a bias.

Each side replays a short and a long chain of one launch as CUDA graphs. The difference between their times holds
nothing but the added GEMMs.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import onnx.parser
import torch

import gpurt
from bench import runners, targets
from bench.gpu_check.samples import Sample, checked_timing
from bench.gpu_check.workers import Link
from gpurt.build.assemble import make_plan
from gpurt.build.lower import lower
from gpurt.build.settings import choose_settings
from gpurt.device import Device
from gpurt.frontends import read_bytes
from gpurt.runtime.executors import GpuExecutor
from gpurt.support.fast_paths import FastPath
from gpurt.tools.profiling.timing import Work

_LENGTHS = (8, 40)


def products(link: Link) -> None:
    settings, random = choose_settings(link.options.device, "fp16"), np.random.default_rng(0)
    torch.cuda.set_device(link.options.device)
    for k, n in targets.GEMM_SHAPES:
        weight, bias = ((random.standard_normal(shape) / k**0.5).astype(np.float16) for shape in ((n, k), n))
        chains = {}
        for length in _LENGTHS:
            plan = make_plan(lower(read_bytes(_model(weight, bias)), settings))
            (segment,) = plan.segments
            assert sum(not launch.is_alternative for launch in segment.launches) == 1
            segment.launches *= length
            in_line = replace(plan, fast_paths=plan.fast_paths - {FastPath.BRANCHES})
            chains[length] = GpuExecutor(in_line, settings.gpu, {})
        for rows in targets.GEMM_ROWS:
            x = random.standard_normal((rows, k), np.float32).astype(np.float16)
            sample = Sample({"x": x}, x.astype(np.float32) @ weight.T.astype(np.float32) + bias)
            tensors = [torch.from_numpy(each).to(link.options.device) for each in (x, weight, bias)]
            torch.nn.functional.linear(*tensors)  # With a bias, PyTorch calls cuBLASLt.
            ours = partial(_time_ours, link, chains, settings.gpu, gpurt.asarray(x, link.options.device), sample)
            for runner, time in {"gpurt": ours, "cublaslt": partial(_time_theirs, link, tensors, sample)}.items():
                workload = targets.gemm_workload(k, n, rows)
                link.later("gemm", f"{workload} in {runner}", partial(_record, link, workload, runner, time))
    link.note("set-up", "The GEMMs are ready")


def _model(weight: np.ndarray, bias: np.ndarray) -> bytes:
    n, k = weight.shape
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> gemm (float16[m, {k}] x) => (float16[m, {n}] y)'
        "{ sums = MatMul(x, weight) y = Add(sums, bias) }"
    )
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (weight.T.copy(), bias), ("weight", "bias")))
    return model.SerializeToString()


def _record(link: Link, workload: str, runner: str, time: Callable[[int], float]) -> None:
    short, long = _LENGTHS
    each = (time(long) - time(short)) / (long - short)
    assert each > 0, "the long chain took no longer than the short one"
    link.record(workload, "fp16", runner, each)


def _time_ours(
    link: Link, chains: dict[int, GpuExecutor], gpu: Device, x: object, sample: Sample, length: int
) -> float:
    with gpu.activate():
        call = partial(chains[length].run, [x], on_device=True)
        work = Work(call, partial(gpu.synchronize, gpu.arrays.current_stream()))
        return checked_timing(link, work, lambda outputs: gpurt.to_numpy(*outputs), sample, "fp16").median


def _time_theirs(link: Link, tensors: list[torch.Tensor], sample: Sample, length: int) -> float:
    def chain(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        for _ in range(length):
            torch.addmm(bias, x, weight.T, out=out)
        return out

    out = tensors[0].new_empty(sample.expected.shape)  # Ours writes to one place too.
    return checked_timing(link, runners.in_graph(chain, tensors), runners.to_host, sample, "fp16").median
