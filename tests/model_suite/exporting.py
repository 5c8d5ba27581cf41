"""The networks as ONNX files, exported once and cached. `python -m tests.model_suite.exporting` makes them all."""

import hashlib
import itertools
import sys
from pathlib import Path

import onnxscript
import torch
import transformers

from tests.model_suite.networks import NETWORKS

FOLDER = Path(__file__).resolve().parents[2] / "build" / "suite-models"
EXPORTERS = ("torchscript", "dynamo")


class ExporterFailed(Exception):
    pass


class Positional(torch.nn.Module):
    def __init__(self, model, forward, names):
        super().__init__()
        self.model, self.call, self.names = model, forward, names

    def forward(self, *arrays):
        return self.call(self.model, **dict(zip(self.names, arrays, strict=True)))


def exported(name, exporter, miniature=False):
    network = NETWORKS[name]
    inputs = network.inputs(
        network.configuration(miniature), *(network.miniature_sizes if miniature else network.sizes)[0]
    )
    recipe = [torch.__version__, transformers.__version__, onnxscript.__version__, network.repository]
    recipe += [(key, array.shape, axes) for key, (array, axes) in inputs.items()] + [miniature and network.miniature]
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]
    path = FOLDER / f"{name}{'-miniature' * miniature}-{exporter}-{digest}.onnx"
    failure, partial = path.with_suffix(".failure"), path.with_suffix(".partial")
    if not path.exists() and not failure.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        module = Positional(network.build(miniature), network.forward, list(inputs)).eval()
        example = tuple(torch.from_numpy(array) for array, _ in inputs.values())
        with torch.no_grad():
            module(*example)  # A fault of ours, or of a download, must not pass for the exporter's.
            try:
                export(module, example, {key: axes for key, (_, axes) in inputs.items()}, exporter, partial)
            except Exception as error:
                cause = error.__cause__ or error
                failure.write_text(f"{type(cause).__name__}: {str(cause)[:300]}")
            else:
                partial.rename(path)
    if not path.exists():
        raise ExporterFailed(f"PyTorch's {exporter} exporter fails on {name}. {failure.read_text()}")
    return path


def export(module, example, open_axes, exporter, path):
    if exporter == "dynamo":
        shapes = (tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in open_axes.values()),)
        options = {"dynamo": True, "dynamic_shapes": shapes, "external_data": False, "verbose": False}
    else:
        options = {"dynamo": False, "dynamic_axes": open_axes}
    torch.onnx.export(module, example, str(path), input_names=list(open_axes), **options)


if __name__ == "__main__":
    for small, tool, each in itertools.product((True, False), EXPORTERS, sys.argv[1:] or NETWORKS):
        try:
            print(exported(each, tool, small), flush=True)
        except ExporterFailed as failed:
            print(failed, flush=True)
