"""Streams a language model's text, a token at a time, with its cache on the device.

pip install tokenizers optimum-onnx
optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct smollm2
python examples/stream_text.py smollm2 "The capital of France is"
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import gpurt


def generate(model: gpurt.Model, prompt: list[int], most: int) -> Iterator[int]:
    """Always takes the likeliest token."""
    session, tokens = model.session(capacity=len(prompt) + most), prompt
    for _ in range(most):
        positions = session.length + np.arange(len(tokens))
        inputs = {"input_ids": [tokens], "position_ids": [positions], "attention_mask": [np.ones(positions[-1] + 1)]}
        logits = session.run({spec.name: inputs[spec.name] for spec in model.inputs})["logits"]
        tokens = [int(logits[0, -1].argmax())]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="with model.onnx, tokenizer.json and config.json")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=64, help="the most to add")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()

    model = gpurt.load(arguments.folder / "model.onnx", arguments.device, "fp16", state="auto")
    tokenizer, stream = (
        Tokenizer.from_file(str(arguments.folder / "tokenizer.json")),
        DecodeStream(skip_special_tokens=True),
    )
    ends = np.ravel(json.loads((arguments.folder / "config.json").read_bytes())["eos_token_id"])
    if not (prompt := tokenizer.encode(arguments.prompt).ids):
        parser.error("the prompt is empty")
    print(*(stream.step(tokenizer, token) or "" for token in prompt), sep="", end="")
    for token in generate(model, prompt, arguments.tokens):
        if token in ends:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)  # A character may take several tokens.
    print()


if __name__ == "__main__":
    main()
