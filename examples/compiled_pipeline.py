"""Resizing, normalising, the recogniser and greedy decoding, compiled into one function.

From the repository's root: python -m examples.compiled_pipeline
"""

import numpy as np

import gpurt
from examples.text_lines import ALPHABET, HEIGHT, MODEL_PATH, render
from gpurt import ops


def make_reader(recognizer):
    @gpurt.compile
    def read(photo):
        """From bytes of [height, width, 3] to a class for each step, with 0 for blanks and repeats."""
        height, width, _ = photo.shape
        grey = photo.astype(np.float32).mean(-1)[None, None]
        line = ops.interpolate(1 - grey / 255, (HEIGHT, width * HEIGHT // height), mode="bilinear")
        best = recognizer(line)[0].argmax(-1)
        return np.where(best == np.pad(best, (1, 0))[:-1], 0, best)

    return read


def as_text(classes):
    return "".join(ALPHABET[each - 1] for each in gpurt.to_numpy(classes) if each).strip()


def as_photo(line):
    """Dark text on white, in colour, at twice the size."""
    return (255 - 255 * line).astype(np.uint8).repeat(2, 0).repeat(2, 1)[..., None].repeat(3, 2)


if __name__ == "__main__":
    read = make_reader(gpurt.load(MODEL_PATH))
    for text in ("One graph", "for every width of line"):
        print(as_text(read(as_photo(render(text)))))
