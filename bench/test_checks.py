"""Full-size models on a real GPU: they agree with the CPU path, stay on the GPU, and waste little memory."""

import functools

import pytest

import gpurt
from bench import ocr
from bench.agreement import disagreement
from bench.export import exported
from bench.networks import HEADLINE, NETWORKS
from gpurt.plan import report
from tests import planning

ARENA_LIMIT = 1.2


def model_and_inputs(name):
    """A model's file, and its inputs by position at each of three sizes."""
    if name in NETWORKS:
        network = NETWORKS[name]
        other = network.size if len(network.open_axes) == 1 else 144 if name == "unet" else network.size * 2 // 3
        sizes = [(1, network.size), (32 if name in HEADLINE else 4, network.size), (3, other)]
        return exported(name), [list(network.inputs(batch, size, 0).values()) for batch, size in sizes]
    kind = name.removeprefix("ocr_")
    path = ocr.find(kind)
    if path is None:
        pytest.skip(f"{ocr.VARIABLE} does not name a folder with PP-OCR's ONNX files")
    return path, [[ocr.pages(kind, shape)] for shape in ocr.SHAPES[kind]]


@functools.lru_cache(maxsize=1)
def cpu_results(name):
    path, cases = model_and_inputs(name)
    model = gpurt.load(path, device="cpu")
    return path, [(inputs, model(*inputs)) for inputs in cases]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", [*NETWORKS, *(f"ocr_{kind}" for kind in ocr.SHAPES)])
def test_check(name, precision, gpu):
    """Reports all the faults at once, since time on a GPU is dear."""
    path, cases = cpu_results(name)
    model = gpurt.load(path, device=gpu, precision=precision)
    assert (model.device, model.precision) == (gpu, precision)
    faults = [f"computed on the host: {step}" for step in report.fallbacks(model._plan)]
    for inputs, expected in cases:
        shapes = {spec.name: array.shape for spec, array in zip(model.inputs, inputs, strict=True)}
        for call in ("first", "captured", "replayed"):
            if reason := disagreement(model(*inputs), expected, precision):
                faults.append(f"{shapes}, {call} call: {reason}")
        memory = planning.memory(model._plan, shapes)
        ratio = memory.arena_bytes / memory.live_bytes
        print(f"{name} {precision} {shapes}: the arena is {memory.arena_bytes} bytes, {ratio:.3f} times the live ones")
        if ratio > ARENA_LIMIT:
            faults.append(f"{shapes}: the arena is {ratio:.3f} times the largest set of live tensors")
    assert not faults, "\n".join(faults)
