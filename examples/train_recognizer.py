"""Train the demo's text recogniser on rendered random lines, and export it to ONNX. Needs PyTorch, onnx and Pillow."""

import argparse
import random
import string
from pathlib import Path

import numpy as np
import torch
from text_lines import ALPHABET, HEIGHT, MODEL_PATH, decode, render
from torch import nn

BATCH = 16
LINES = 8000
CHARACTERS = 12
POOLS = (string.ascii_lowercase, string.ascii_uppercase, string.digits, ALPHABET[1:])


def convolution(
    inputs: int, outputs: int, kernel: tuple[int, int], stride: tuple[int, int], padding: tuple[int, int] = (1, 1)
) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU())


class Recognizer(nn.Module):
    """(batch, 1, HEIGHT, width) images to (batch, width / 4, classes) logits."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            convolution(1, 16, (3, 3), (2, 2)),
            convolution(16, 32, (3, 3), (2, 2)),
            convolution(32, 48, (3, 3), (2, 1)),
            convolution(48, 64, (HEIGHT // 8, 1), (1, 1), (0, 0)),
        )
        self.context = nn.LSTM(64, 32, bidirectional=True)
        self.classifier = nn.Linear(64, len(ALPHABET) + 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        columns = self.features(image).flatten(1, 2).permute(2, 0, 1)
        # The skip connection lets the convolutions learn the glyphs before the LSTM has learnt anything.
        return self.classifier(columns + self.context(columns)[0]).transpose(0, 1)


def random_text() -> str:
    """No language model to learn: words are random letters, with capitals and doubles at about English's rates."""
    text = ""
    while len(text) < CHARACTERS:
        (pool,) = random.choices(POOLS, [5, 1, 1, 3])
        letters = random.choices(pool, k=random.randint(1, 7))
        word = "".join(letter * (2 if random.random() < 0.08 else 1) for letter in letters)
        text += (word.capitalize() if random.random() < 0.2 else word) + " "
    return text[:CHARACTERS].strip()


def random_line() -> tuple[np.ndarray, str]:
    text = random_text()
    return render(text, random.choice([23, 24, 25]), random.randint(4, 11), random.randint(23, 25)), text


def batch_loss(model: Recognizer, lines: list[tuple[np.ndarray, str]]) -> torch.Tensor:
    images = torch.zeros(len(lines), 1, HEIGHT, max(image.shape[1] for image, _ in lines))
    for slot, (image, _) in zip(images, lines, strict=True):
        slot[0, :, : image.shape[1]] = torch.from_numpy(image) * random.uniform(0.8, 1)
    scores = model(images).log_softmax(2).transpose(0, 1)
    targets = torch.tensor([ALPHABET.index(each) + 1 for _, text in lines for each in text])
    lengths = tuple(len(text) for _, text in lines)
    return nn.functional.ctc_loss(scores, targets, (len(scores),) * len(lines), lengths, zero_infinity=True)


def train(model: Recognizer, steps: int) -> None:
    # Sorted by width, so that a batch of neighbours needs little padding.
    lines = sorted((random_line() for _ in range(LINES)), key=lambda line: line[0].shape[1])
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps, pct_start=0.15)
    for step in range(1, steps + 1):
        start = random.randrange(LINES - 20 * BATCH)
        loss = batch_loss(model, random.sample(lines[start : start + 20 * BATCH], BATCH))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 200 == 0:
            print(f"step {step}: loss {loss.item():.4f}")
    model.eval()


@torch.no_grad()
def count_correct(model: Recognizer, count: int) -> int:
    lines = [random_line() for _ in range(count)]
    return sum(decode(model(torch.from_numpy(image)[None, None])[0].numpy()) == text for image, text in lines)


def export(model: Recognizer, path: Path) -> None:
    torch.onnx.export(
        nn.Sequential(model, nn.Softmax(2)).eval(),
        (torch.zeros(1, 1, HEIGHT, 64),),
        path,
        input_names=["image"],
        output_names=["scores"],
        dynamic_axes={"image": {0: "batch", 3: "width"}, "scores": {0: "batch", 1: "steps"}},
        opset_version=17,
        dynamo=False,  # The tracing exporter keeps an LSTM's length open, and records no source paths.
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--output", type=Path, default=MODEL_PATH)
    arguments = parser.parse_args()
    random.seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = Recognizer()
    train(model, arguments.steps)
    print(f"read {count_correct(model, 500)} of 500 new lines without a mistake")
    export(model, arguments.output)
    print(f"wrote {arguments.output}: {arguments.output.stat().st_size} bytes")


if __name__ == "__main__":
    main()
