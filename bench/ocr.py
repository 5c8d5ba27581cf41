"""PP-OCR's three ONNX models, from the folder that GPURT_OCR_MODELS names, and rendered text for them to read."""

import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

VARIABLE = "GPURT_OCR_MODELS"
# Keyed by the part of the file's name that tells the three apart.
SHAPES = {
    "det": [(1, 3, 96, 320), (2, 3, 224, 416), (1, 3, 640, 640)],
    "cls": [(1, 3, 48, 192), (6, 3, 48, 192), (3, 3, 48, 130)],
    "rec": [(1, 3, 48, 320), (6, 3, 48, 203), (2, 3, 48, 816)],
}
_TEXT = "Invoice 20481 was paid in full on the third of May, with thanks from the whole office"
_LINE_HEIGHT = 48


def find(kind: str) -> Path | None:
    """None if no folder is named."""
    folder = os.environ.get(VARIABLE)
    if not folder:
        return None
    found = sorted(Path(folder).glob(f"*_{kind}*.onnx"))
    if len(found) != 1:
        raise FileNotFoundError(f"expected one *_{kind}*.onnx in {VARIABLE}={folder}, but found {len(found)}")
    return found[0]


def pages(kind: str, shape: tuple[int, ...]) -> np.ndarray:
    """Black lines on white, from -1 to 1. On noise the detector gives zeros, which would compare nothing."""
    batch, channels, height, width = shape
    font, words = ImageFont.load_default(32), _TEXT.split()
    images = [Image.new("L", (width, height), 255) for _ in range(batch)]
    for item, image in enumerate(images):
        for line, top in enumerate(range(4, height - 32, 2 * _LINE_HEIGHT)):
            start = (item + 2 * line) % len(words)
            ImageDraw.Draw(image).text((8, top), " ".join(words[start:] + words[:start]), fill=0, font=font)
    if kind == "cls":  # It tells upright text from overturned, and would give every upright line the same answer.
        images[1::2] = [image.rotate(180) for image in images[1::2]]
    return (np.stack(images).astype(np.float32) / 127.5 - 1)[:, None].repeat(channels, 1)
