"""Small networks in fp16 and bf16, at their longest positions and largest images, against PyTorch's own autocast."""

import functools
from dataclasses import replace

import numpy as np
import pytest
import torch

import gpurt
from gpurt.build.assemble import assemble
from gpurt.build.lower import lower
from gpurt.build.settings import Settings
from gpurt.model import Model
from tests.comparison import reference_session
from tests.model_suite.exporting import EXPORTERS, FOLDER, Positional, export
from tests.model_suite.networks import NETWORKS, token_inputs
from tests.planning import H100

_SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_hidden_layers": 2}
_WORDS = {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_LONGEST = 8192
_WINDOW = 256  # Of the positions that a model is given, which end at its longest.


def _at_the_last_positions(config, batch, length):
    positions = np.tile(np.arange(_LONGEST - length, _LONGEST), (batch, 1))
    return token_inputs(config, batch, length) | {"position_ids": (positions, {0: "batch", 1: "length"})}


def _rotary(model_type, architecture, **settings):
    return replace(
        NETWORKS["t5_encoder"],
        repository=None,
        architecture=architecture,
        miniature={"model_type": model_type, "max_position_embeddings": _LONGEST} | _SMALL | _WORDS | settings,
        forward=lambda model, **inputs: (model(**inputs).last_hidden_state,),
        inputs=_at_the_last_positions,
        miniature_sizes=((2, 140), (1, _WINDOW)),  # Both past the sliding window, or an export leaves its mask out.
    )


def _from_defaults(name, model_type, largest, **settings):
    network = NETWORKS[name]
    miniature = {"model_type": model_type} | network.miniature | settings
    return replace(network, repository=None, miniature=miniature, miniature_sizes=(network.miniature_sizes[0], largest))


SUBJECTS = {
    "modernbert": _rotary("modernbert", "ModernBertModel", cls_token_id=1, sep_token_id=2),
    "llama": _rotary("llama", "LlamaModel", num_key_value_heads=1, use_cache=False),
    "t5": _from_defaults("t5_encoder", "t5", (1, 512)),
    "vit": _from_defaults("vit", "vit", (4,), image_size=224, patch_size=16, num_labels=100),
    "detr": _from_defaults("detr", "detr", (1, 400, 666), num_queries=20),
}
TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


@functools.cache
def prepared(name, exporter):
    """The module, its file, and its largest inputs."""
    network = SUBJECTS[name]
    inputs = network.inputs(network.configuration(True), *network.miniature_sizes[0])
    module = Positional(network.build(True), network.forward, list(inputs)).eval()
    FOLDER.mkdir(parents=True, exist_ok=True)
    path = FOLDER / f"{name}-half-{exporter}.onnx"
    with torch.no_grad():
        example = tuple(torch.from_numpy(array) for array, _ in inputs.values())
        export(module, example, {key: axes for key, (_, axes) in inputs.items()}, exporter, path)
    return module.eval(), path, network.feeds(True)[1]


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("runs_kernels", [False, True], ids=["simulated", "kernels"])
@pytest.mark.parametrize("precision", TYPES)
@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", SUBJECTS)
def test_no_further_from_fp32_than_twice_autocast(name, exporter, precision, runs_kernels, request):
    module, path, feeds = prepared(name, exporter)
    tensors = list(map(torch.from_numpy, feeds.values()))
    with torch.no_grad():
        exact = [each.numpy() for each in module(*tensors)]
        with torch.autocast("cpu", TYPES[precision]):
            theirs = [each.float().numpy() for each in module(*tensors)]
    if runs_kernels:
        model = gpurt.load(path, request.getfixturevalue("cuda"), precision)
    else:
        model = Model(assemble(lower(path, Settings(H100, precision))))
    ours = model.run(feeds).values()
    # An export may treat a row that is all padding otherwise than its module does, so each has its own float32.
    pairs = zip(ours, reference_session(path).run(None, feeds), theirs, exact, strict=True)
    ratios = [error(a, b) / error(c, d) for a, b, c, d in pairs]
    print(f"\n{request.node.callspec.id}: {np.max(ratios):.2f} times autocast's error")
    assert np.max(ratios) <= 2
