"""The examples, on tiny models in folders like Optimum's, give ONNX Runtime's tokens."""

import json
import runpy
import sys
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.cases.builder import Builder
from tests.comparison import reference_session
from tests.runtime import decoders

EXAMPLES = Path(__file__).parents[2] / "examples"
SPECIAL = [f"<|{name}|>" for name in ("startoftranscript", "en", "transcribe", "notimestamps")]
WORDS = [*SPECIAL, *(f"w{index}" for index in range(len(SPECIAL), decoders.VOCABULARY))]


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, str(tmp_path), *map(str, arguments), "--device", "cpu"])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__"), capsys.readouterr().out.split()

    return run


def test_streaming_text(example, tmp_path):
    onnx.save(model := decoders.llama(), tmp_path / "model.onnx")
    reference, tokens, new = decoders.Reference(model, 1), [12, 30, 21], 3
    for _ in range(24):
        tokens.append(reference(decoders.llama_feeds(np.array([tokens[-new:]]), len(tokens) - new))[0, -1].argmax())
        new = 1
    end = max(tokens.index(token, 3) for token in tokens[3:])
    (tmp_path / "config.json").write_text(json.dumps({"eos_token_id": [int(tokens[end])]}))
    expected = [WORDS[token] for token in tokens[:end]]
    assert len(expected) > 6 and example("stream_text.py", "w12 w30 w21")[1] == expected


def test_transcribing(example, tmp_path):
    g = Builder()
    frames = g.Transpose(g.Slice(g.input(1, 80, 3000), [0], [100], [2]), perm=[0, 2, 1])
    onnx.save(encoder := g.model(g.MatMul(frames, g.weight(80, decoders.WIDTH))), tmp_path / "encoder_model.onnx")
    onnx.save(decoder := decoders.whisper(), tmp_path / "decoder_model_merged.onnx")
    config = {"max_length": 15, "suppress_tokens": [0], "begin_suppress_tokens": [], "eos_token_id": 0}
    (tmp_path / "generation_config.json").write_text(json.dumps(config | {"is_multilingual": True}))
    (tmp_path / "preprocessor_config.json").write_text('{"feature_size": 80}')
    tone = np.int16(8000 * np.sin(2 * np.pi * 1000 * np.arange(16_000) / 16_000))
    with wave.open(str(tmp_path / "tone.wav"), "w") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(tone.tobytes())

    names, words = example("transcribe.py", tmp_path / "tone.wav")
    features = names["log_mel"](tone / 2**15, 80).astype(np.float32)
    assert features[0, :, 50].argmax() == 26  # 1 kHz is 15 of 45.2 mels, and so the 27th of 81 steps.
    (encoded,) = reference_session(encoder.SerializeToString()).run(None, {"x0": features})
    reference, tokens, expected = decoders.Reference(decoder, 1), [0, 1, 2, 3], []
    for _ in range(12):
        tokens = [
            1 + reference({"input_ids": np.array([tokens]), "encoder_hidden_states": encoded})[0, -1, 1:].argmax()
        ]
        expected.append(WORDS[tokens[0]])
    assert words == expected
