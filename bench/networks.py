"""The benchmark's networks in PyTorch, with seeded random weights, and inputs for them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
import torchvision
import transformers
from torch import nn

Inputs = dict[str, np.ndarray]


def images(batch: int, size: int, seed: int) -> Inputs:
    """Blotches with noise on top. Pure noise would average to nearly the same features for every image."""
    generator = torch.Generator().manual_seed(seed)
    coarse = torch.randn(batch, 3, 4, 4, generator=generator)
    blotches = nn.functional.interpolate(coarse, (size, size), mode="bilinear")
    return {"image": (blotches + 0.5 * torch.randn(batch, 3, size, size, generator=generator)).numpy()}


def sentences(batch: int, size: int, seed: int) -> Inputs:
    """Random tokens. Every row ends in some padding, so that a runtime which ignores the mask is found out."""
    generator = np.random.default_rng(seed)
    mask = np.arange(size) < generator.integers(size // 2, size * 7 // 8, (batch, 1))
    return {"input_ids": generator.integers(1000, 30000, (batch, size)) * mask, "attention_mask": mask.astype(np.int64)}


class Encoder(nn.Module):
    """BERT-base, from tokens and their padding mask to the last hidden state."""

    def __init__(self) -> None:
        super().__init__()
        self.bert = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


@dataclass(frozen=True)
class Network:
    construct: Callable[[], nn.Module]
    inputs: Callable[[int, int, int], Inputs]
    size: int  # An image's side, or the number of tokens.
    open_axes: dict[int, str]


_IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}
NETWORKS = {
    "resnet50": Network(torchvision.models.resnet50, images, 224, _IMAGE_AXES),
    "mobilenet_v2": Network(torchvision.models.mobilenet_v2, images, 224, _IMAGE_AXES),
    "bert_base": Network(Encoder, sentences, 128, {0: "batch", 1: "length"}),
}


@cache
def build(name: str) -> nn.Module:
    """The network in evaluation mode, in float32 on the CPU. Callers share it, so copy it before changing it."""
    torch.manual_seed(0)
    module = NETWORKS[name].construct().requires_grad_(False)
    _randomize(module)
    _gather_statistics(module, NETWORKS[name])
    return module.eval()


def _randomize(module: nn.Module) -> None:
    """Default biases are 0 and scales 1, which would hide a runtime that dropped them."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            # Mostly positive inputs keep ReLUs open. At mean 0, a deep random network amplifies rounding errors.
            layer.weight.uniform_(0.4, 0.8)
            layer.bias.normal_(0.5, 0.2)
        elif isinstance(layer, nn.LayerNorm):
            layer.weight.uniform_(0.8, 1.2)
            layer.bias.normal_(0, 0.05)
        elif isinstance(layer, nn.Linear):
            # BERT's default weights are so small that attention, and so the mask, would hardly matter.
            layer.weight.normal_(0, layer.in_features**-0.5)
            layer.bias.normal_(0, 0.02)


def _gather_statistics(module: nn.Module, network: Network) -> None:
    """With the default statistics, MobileNetV2's activations shrink at every layer until the output is its bias."""
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    if norms:
        module.train()(*map(torch.from_numpy, network.inputs(8, network.size, 100).values()))
