"""What the demo and the training script agree on: the alphabet, how a line is drawn, and how scores become text."""

import functools
import itertools
import math
import string
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

MODEL_PATH = Path(__file__).with_name("recognizer.onnx")
# Class 0 is CTC's blank, so character i is class i + 1.
ALPHABET = " " + string.ascii_letters + string.digits + ".,:!?-+%$/()"
HEIGHT = 32

_font = functools.cache(ImageFont.load_default)


def render(text: str, size: float = 24, margin: int = 6, baseline: int = 24) -> np.ndarray:
    """A line in Pillow's built-in font: float32 of shape (HEIGHT, width), with ink 1 and paper 0."""
    font = _font(size)
    image = Image.new("L", (math.ceil(font.getlength(text)) + 2 * margin, HEIGHT))
    ImageDraw.Draw(image).text((margin, baseline), text, fill=255, font=font, anchor="ls")
    return np.asarray(image, np.float32) / 255


def decode(scores: np.ndarray) -> str:
    """Greedy CTC decoding of (steps, classes) scores: merge repeats, then drop blanks."""
    return "".join(ALPHABET[best - 1] for best, _ in itertools.groupby(scores.argmax(1)) if best)
