"""Read lines of text of several widths with a tiny recogniser. Give your own lines as arguments, or none."""

import sys
import time

from text_lines import ALPHABET, MODEL_PATH, decode, render

import gpurt

LINES = (
    "Hello, world!",
    "Total: $1,284.50",
    "Every line has its own width",
    "The quick brown fox jumps over the lazy dog",
    "Order 7391 (48 boxes) ships on 2027-03-15, at 9:30 sharp.",
)


def main(lines: list[str]) -> int:
    if unknown := sorted(set("".join(lines)) - set(ALPHABET)):
        print(f"The recogniser does not know {unknown}. It reads only these: {ALPHABET}", file=sys.stderr)
        return 2
    model = gpurt.load(MODEL_PATH, precision="fp16")  # On a GPU's tensor cores. The CPU keeps float32.
    print(f"{'width':>5}  {'device':<6}  {'time':>10}  text")
    for line in lines:
        image = render(line)[None, None]
        start = time.perf_counter()
        scores = model(image)  # The first and only call at this width: nothing is warmed up.
        milliseconds = (time.perf_counter() - start) * 1e3
        print(f"{image.shape[3]:>5}  {model.device:<6}  {milliseconds:>7.2f} ms  {decode(scores[0])}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(LINES)))
