"""The time for a token of SmolLM2-135M and Whisper-tiny, against PyTorch with a static cache under torch.compile.

The weights are random, so no network is needed. On a CPU the networks have two layers and PyTorch is only traced,
which checks the benchmark itself.
"""

import statistics
import time

import numpy as np
import pytest
import torch
import transformers

import gpurt
from tests.comparison import cosine

PROMPT, TOKENS, ROUNDS = 32, 128, 3
CAPACITY = PROMPT + TOKENS


class SmolLM2:
    parts = ("",)

    def __init__(self, is_whole):
        config = transformers.LlamaConfig(
            vocab_size=49152,
            hidden_size=576,
            intermediate_size=1536,
            num_hidden_layers=30 if is_whole else 2,
            num_attention_heads=9,
            num_key_value_heads=3,
            max_position_embeddings=8192,
            tie_word_embeddings=True,
        )
        self.model, self.layers = transformers.LlamaForCausalLM(config).eval(), config.num_hidden_layers

    def cache(self, make):
        return make(CAPACITY)

    def halves(self, cache):
        return [cache]

    def logits(self, tokens, positions, cache):
        return self.model(input_ids=tokens, position_ids=positions, past_key_values=cache, use_cache=True).logits


class WhisperTiny:
    parts = ("decoder.", "encoder.")

    def __init__(self, is_whole):
        self.layers = 4 if is_whole else 2
        heads = {"encoder_attention_heads": 6, "decoder_attention_heads": 6}
        config = transformers.WhisperConfig(
            vocab_size=51865, d_model=384, encoder_layers=self.layers, decoder_layers=self.layers, **heads
        )
        self.model = transformers.WhisperForConditionalGeneration(config).eval()
        self.model.register_buffer("encoded", torch.randn(1, 1500, 384))

    def cache(self, make):
        return transformers.EncoderDecoderCache(make(CAPACITY), make(1500))

    def halves(self, cache):
        return [cache.self_attention_cache, cache.cross_attention_cache]

    def logits(self, tokens, positions, cache):
        inputs = {"input_ids": tokens, "position_ids": positions, "encoder_hidden_states": self.model.encoded}
        return self.model.proj_out(self.model.model.decoder(**inputs, past_key_values=cache, use_cache=True)[0])


def tensors_of(network, cache):
    """By the names that Optimum gives them."""
    return {
        f"{index}.{part}{side}": getattr(half.layers[index], f"{side}s")
        for part, half in zip(network.parts, network.halves(cache), strict=True)
        for index in range(network.layers)
        for side in ("key", "value")
    }


class WithCache(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network, self.model = network, network.model

    def forward(self, tokens, positions, *past):
        pairs, caches = iter(zip(past[::2], past[1::2], strict=True)), []
        for _ in self.network.parts:
            caches.append(transformers.DynamicCache())
            for index in range(self.network.layers):
                caches[-1].update(*next(pairs), index)
        cache = self.network.cache(lambda _: caches.pop(0))
        logits = self.network.logits(tokens, positions, cache)
        return logits, *list(tensors_of(self.network, cache).values())[: 2 * self.network.layers]


def export(network, prompt, path):
    """Gives the state after the prompt."""
    cache, positions = network.cache(lambda _: transformers.DynamicCache()), torch.arange(PROMPT + 2)[None]
    network.logits(prompt, positions[:, :PROMPT], cache)
    past = tensors_of(network, cache)
    inputs = {"input_ids": prompt[:, :2], "position_ids": positions[:, PROMPT:]}
    inputs |= {f"past_key_values.{name}": tensor for name, tensor in past.items()}
    growing = list(past)[: 2 * network.layers]
    axes = {"input_ids": {1: "new"}, "position_ids": {1: "new"}} | {
        f"past_key_values.{x}": {2: "past"} for x in growing
    }
    names = {"input_names": list(inputs), "output_names": ["logits", *(f"present.{name}" for name in growing)]}
    torch.onnx.export(
        WithCache(network).eval(), tuple(inputs.values()), str(path), dynamo=False, dynamic_axes=axes, **names
    )
    return {name: tensor.numpy() for name, tensor in inputs.items() if name.startswith("past")}


def timed(start, step, tokens):
    """The median milliseconds from a token on the host to the next one there, and the last logits.

    Both runners are fed the same tokens. The first round warms up.
    """
    times = []
    for _ in range(1 + ROUNDS):
        start()
        for position, token in enumerate(tokens, PROMPT):
            before = time.perf_counter()
            logits = step(token, position)
            int(logits.argmax())
            times.append(time.perf_counter() - before)
    return 1000 * statistics.median(times[len(tokens) :]), logits


def pytorch_runner(network, prompt, device):
    network.model.to(device, torch.float32 if device == "cpu" else torch.float16)
    config = network.model.config
    cache = network.cache(lambda length: transformers.StaticCache(config=config, max_cache_len=length))
    options = {"backend": "eager"} if device == "cpu" else {"mode": "reduce-overhead"}
    compiled, pair = torch.compile(network.logits, fullgraph=True, **options), torch.zeros(2, 1, 1, dtype=torch.int64)

    def start():
        cache.reset()
        network.logits(prompt.to(device), torch.arange(PROMPT, device=device)[None], cache)

    def step(token, position):
        pair[0], pair[1] = token, position
        return compiled(*pair.to(device), cache)

    return start, step


@pytest.mark.parametrize(("name", "kind"), [("smollm2_135m", SmolLM2), ("whisper_tiny", WhisperTiny)])
@torch.no_grad()
def test_a_token_takes_no_longer_than_in_pytorch(name, kind, device, timed_precision, record, tmp_path):
    if timed_precision != "fp16" and device != "cpu":
        pytest.skip("decoders are timed in fp16")
    torch.manual_seed(0)
    network, prompt = kind(is_whole=device != "cpu"), torch.randint(1000, (1, PROMPT))
    tokens = torch.randint(1000, (4 if device == "cpu" else TOKENS,)).tolist()
    initial = export(network, prompt, path := tmp_path / "decoder.onnx")
    model = gpurt.load(path, device, timed_precision, state="auto")
    assert f"{2 * network.layers} appended in place" in model.explain()
    session = model.session(initial, capacity=CAPACITY)
    ours, logits = timed(session.reset, lambda token, at: session(np.array([[token]]), np.array([[at]])), tokens)
    theirs, expected = timed(*pytorch_runner(network, prompt, device), tokens)
    assert cosine(logits, expected.float().cpu().numpy()) > 0.999
    if device != "cpu":
        record(f"{name}:token", "gpurt", ours)
        record(f"{name}:token", "torch_compile", theirs)
        assert ours <= theirs
