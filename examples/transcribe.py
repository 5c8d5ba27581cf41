"""Transcribes speech with Whisper, 30 seconds at a time, with the decoder's cache on the device.

pip install tokenizers optimum-onnx
optimum-cli export onnx --model openai/whisper-tiny whisper
ffmpeg -i talk.mp3 -ar 16000 talk.wav
python examples/transcribe.py whisper talk.wav
"""

import argparse
import json
import wave
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

import gpurt

RATE, WINDOW, HOP, SAMPLES = 16_000, 400, 160, 30 * 16_000


def read_sound(path: Path) -> np.ndarray:
    with wave.open(str(path)) as file:
        if (file.getframerate(), file.getsampwidth()) != (RATE, 2):
            raise SystemExit(f"{path} is not 16-bit sound at 16 kHz. Convert it: ffmpeg -i IN -ar 16000 OUT.wav")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        return samples.reshape(-1, file.getnchannels()).mean(axis=1) / 2**15


def mel_filters(count: int) -> np.ndarray:
    """Triangles of equal area on Slaney's scale, which is linear up to 15 mels, or 1 kHz, and then logarithmic."""
    mels = np.linspace(0, 15 + 27 * np.log(RATE / 2000) / np.log(6.4), count + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    frequencies = np.fft.rfftfreq(WINDOW, 1 / RATE)
    triangles = [np.interp(frequencies, edges[index : index + 3], [0, 1, 0]) for index in range(count)]
    return np.array(triangles) * (2 / (edges[2:] - edges[:-2]))[:, None]


def log_mel(sound: np.ndarray, count: int) -> np.ndarray:
    """[1, count, 3000], from up to 30 seconds."""
    padded = np.pad(np.pad(sound, (0, SAMPLES - len(sound))), WINDOW // 2, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[:-1:HOP] * np.hanning(WINDOW + 1)[:-1]
    levels = np.log10(np.maximum(mel_filters(count) @ np.abs(np.fft.rfft(frames).T) ** 2, 1e-10))
    return (np.maximum(levels, levels.max() - 8)[None] + 4) / 4


def decode(decoder: gpurt.Model, encoded: Any, prompt: list[int], config: dict[str, Any]) -> list[int]:
    """The first call makes the encoder's keys and values, and the session keeps them."""
    session, tokens, text = decoder.session(capacity=config["max_length"]), prompt, []
    while session.length + len(tokens) <= config["max_length"]:
        positions = session.length + np.arange(len(tokens))
        inputs = {"input_ids": [tokens], "encoder_hidden_states": encoded, "cache_position": positions}
        scores = session.run({spec.name: inputs[spec.name] for spec in decoder.inputs})["logits"][0, -1]
        scores[config["suppress_tokens"] + ([] if text else config["begin_suppress_tokens"])] = -np.inf
        if (tokens := [int(scores.argmax())]) == [config["eos_token_id"]]:
            break
        text += tokens
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="as Optimum wrote it")
    parser.add_argument("sound", type=Path, help="a WAV file")
    parser.add_argument("--language", default="en")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()

    folder, sound = arguments.folder, read_sound(arguments.sound)
    encoder = gpurt.load(folder / "encoder_model.onnx", arguments.device, "fp16")
    decoder = gpurt.load(folder / "decoder_model_merged.onnx", arguments.device, "fp16", state="auto")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    config = json.loads((folder / "generation_config.json").read_bytes())
    mels = json.loads((folder / "preprocessor_config.json").read_bytes())["feature_size"]
    task = [arguments.language.lower(), "transcribe"] if config["is_multilingual"] else []
    prompt = [tokenizer.token_to_id(f"<|{name}|>") for name in ("startoftranscript", *task, "notimestamps")]
    if None in prompt:
        parser.error(f"the model has no language {arguments.language!r}. Give a code such as en or fr")
    for start in range(0, len(sound), SAMPLES):
        encoded = encoder(log_mel(sound[start : start + SAMPLES], mels))
        print(tokenizer.decode(decode(decoder, encoded, prompt, config)).strip(), flush=True)


if __name__ == "__main__":
    main()
