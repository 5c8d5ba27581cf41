"""Networks from transformers: the published one, or a miniature of it with random weights, which can be emulated."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import transformers

_BATCH = {0: "batch"}
_SEQUENCE = {0: "batch", 1: "length"}
_SOURCE = {0: "batch", 1: "source"}


@dataclass(frozen=True)
class Network:
    repository: str | None
    """None for a miniature that names its `model_type`, and takes that type's defaults."""
    architecture: str
    miniature: dict
    """What makes the published configuration small."""
    forward: Callable
    """From the model and the inputs, by name, to a tuple of tensors."""
    inputs: Callable
    """From the configuration and the sizes to each input's array and open axes."""
    sizes: tuple
    miniature_sizes: tuple

    def configuration(self, miniature):
        settings = transformers.AutoConfig.from_pretrained(self.repository).to_dict() if self.repository else {}
        return transformers.AutoConfig.for_model(**settings | (self.miniature if miniature else {}))

    def build(self, miniature):
        architecture = getattr(transformers, self.architecture)
        if not miniature:
            return architecture.from_pretrained(self.repository)
        torch.manual_seed(0)
        model = architecture(self.configuration(True))
        for weight in model.parameters():  # As they start, biases are 0 and attention is even, which hides faults.
            weight.data += torch.randn_like(weight) * (weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.2)
        return model

    def feeds(self, miniature):
        """Inputs at two sizes."""
        config = self.configuration(miniature)
        sizes = self.miniature_sizes if miniature else self.sizes
        return [{name: array for name, (array, _) in self.inputs(config, *each).items()} for each in sizes]


def _noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def _tokens(config, *shape):
    return np.random.default_rng(shape).integers(0, config.vocab_size, shape)


def _mask(batch, length):
    """With the last row padded."""
    mask = np.ones((batch, length), np.int64)
    mask[-1, length - length // 3 :] = 0
    return mask


def token_inputs(config, *shape):
    return {"input_ids": (_tokens(config, *shape), _SEQUENCE), "attention_mask": (_mask(*shape), _SEQUENCE)}


def _gpt2_inputs(config, batch, length, past):
    inputs = {
        "input_ids": (_tokens(config, batch, length), _SEQUENCE),
        "attention_mask": (_mask(batch, past + length)[:, ::-1].copy(), {0: "batch", 1: "total"}),
    }
    cache = _noise(2 * config.n_layer, batch, config.n_head, past, config.n_embd // config.n_head)
    return inputs | {f"past_{index}": (array, {0: "batch", 2: "past"}) for index, array in enumerate(cache)}


def _gpt2(model, input_ids, attention_mask, **past):
    cache, arrays = transformers.DynamicCache(), list(past.values())
    for layer in range(model.config.n_layer):
        cache.update(arrays[2 * layer], arrays[2 * layer + 1], layer)
    result = model(input_ids, attention_mask=attention_mask, past_key_values=cache, use_cache=True)
    return result.logits, *(each for layer in result.past_key_values.layers for each in (layer.keys, layer.values))


def _detr(model, pixel_values):
    result = model(pixel_values)
    return result.logits, result.pred_boxes


def _decoder(model, encoded, **inputs):
    return (model(encoder_outputs=(encoded,), use_cache=False, **inputs).logits,)


def _decoder_inputs(config, batch, length, source):
    return {
        "decoder_input_ids": (_tokens(config, batch, length), _SEQUENCE),
        "encoded": (_noise(batch, source, config.d_model) / 4, _SOURCE),
    }


_ENCODER = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_hidden_layers": 1}
_BOTH = {"d_model": 32} | {
    f"{part}_{name}": value
    for part in ("encoder", "decoder")
    for name, value in {"layers": 1, "attention_heads": 2, "ffn_dim": 48}.items()
}
_RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}
_WHISPER = (
    "openai/whisper-tiny",
    "WhisperForConditionalGeneration",
    _BOTH | {"num_mel_bins": 10, "max_source_positions": 21, "vocab_size": 99, "pad_token_id": 0},
)
_T5 = (
    "google-t5/t5-small",
    "T5ForConditionalGeneration",
    {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_heads": 2, "num_layers": 2, "num_decoder_layers": 2, "vocab_size": 99},
)

NETWORKS = {
    "vit": Network(
        "google/vit-base-patch16-224",
        "ViTForImageClassification",
        _ENCODER | {"image_size": 12, "patch_size": 4},
        lambda model, pixel_values: (model(pixel_values).logits,),
        lambda config, batch: {"pixel_values": (_noise(batch, 3, config.image_size, config.image_size), _BATCH)},
        ((2,), (1,)),
        ((2,), (3,)),
    ),
    "detr": Network(
        "facebook/detr-resnet-50",
        "DetrForObjectDetection",
        _BOTH | {"num_queries": 5, "backbone_config": _RESNET},
        _detr,
        lambda config, batch, height, width: {
            "pixel_values": (_noise(batch, 3, height, width), {0: "batch", 2: "height", 3: "width"})
        },
        ((2, 160, 224), (1, 333, 251)),
        ((2, 32, 40), (1, 27, 19)),
    ),
    "whisper_encoder": Network(
        *_WHISPER,
        lambda model, features: (model.get_encoder()(features).last_hidden_state,),
        lambda config, batch: {
            "features": (_noise(batch, config.num_mel_bins, 2 * config.max_source_positions) / 2, _BATCH)
        },
        ((2,), (1,)),
        ((2,), (3,)),
    ),
    "whisper_decoder": Network(
        *_WHISPER,
        _decoder,
        # Without a mask, the model has an op that the TorchScript exporter lacks.
        lambda config, batch, length, source: (
            _decoder_inputs(config, batch, length, source)
            | {"decoder_attention_mask": (_mask(batch, length), _SEQUENCE)}
        ),
        ((2, 7, 100), (1, 1, 1500)),
        ((2, 7, 9), (1, 1, 21)),
    ),
    "gpt2": Network(
        "distilbert/distilgpt2",
        "GPT2LMHeadModel",
        {"n_embd": 32, "n_head": 2, "n_layer": 1, "vocab_size": 99},
        _gpt2,
        _gpt2_inputs,
        ((2, 5, 7), (1, 1, 33)),
        ((2, 5, 7), (1, 1, 33)),
    ),
    "t5_encoder": Network(
        *_T5,
        lambda model, **inputs: (model.get_encoder()(**inputs).last_hidden_state,),
        token_inputs,
        ((2, 9), (1, 150)),
        ((2, 9), (1, 37)),
    ),
    "t5_decoder": Network(
        *_T5,
        _decoder,
        lambda config, batch, length, source: (
            _decoder_inputs(config, batch, length, source) | {"attention_mask": (_mask(batch, source), _SOURCE)}
        ),
        ((2, 7, 9), (1, 41, 150)),
        ((2, 7, 9), (1, 21, 5)),
    ),
    "wav2vec2": Network(
        "facebook/wav2vec2-base-960h",
        "Wav2Vec2ForCTC",
        _ENCODER
        | {"conv_dim": [16, 16], "conv_kernel": [10, 3], "conv_stride": [5, 2], "num_feat_extract_layers": 2}
        | {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2},
        lambda model, samples: (model(samples).logits,),
        lambda config, *shape: {"samples": (_noise(*shape), _SEQUENCE)},
        ((2, 8000), (1, 23457)),
        ((2, 200), (1, 333)),
    ),
}
