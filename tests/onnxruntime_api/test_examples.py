"""The examples give what the same applications give on ONNX Runtime."""

import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image, ImageDraw, ImageFont

pytestmark = pytest.mark.network
EXAMPLES = Path(__file__).parents[2] / "examples/onnxruntime"


def scored_lines(*arguments):
    finished = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    scores, texts = zip(*(line.split(" ", 1) for line in finished.stdout.splitlines()), strict=True)
    return list(map(float, scores)), texts, "gpurt is running on" in finished.stderr


def test_rapidocr(tmp_path):
    rapidocr = pytest.importorskip("rapidocr")
    lines = ("Invoice 2048", "Total due in March")
    page = Image.new("RGB", (400, 300), "white")
    ImageDraw.Draw(page).text((30, 60), "\n\n".join(lines), "black", ImageFont.load_default(32))
    page.save(path := tmp_path / "page.png")
    expected = rapidocr.RapidOCR()(str(path))
    scores, texts, is_on_gpurt = scored_lines(EXAMPLES / "read_with_rapidocr.py", path)
    assert is_on_gpurt and texts == expected.txts == lines
    assert scores == pytest.approx(expected.scores, abs=2e-4)


def test_fastembed():
    pytest.importorskip("fastembed")
    program = (EXAMPLES / "search_with_fastembed.py", "Where is my pet?")
    expected_scores, expected_texts, was_on_gpurt = scored_lines(*program)
    scores, texts, is_on_gpurt = scored_lines("-m", "gpurt", "exec", "--device", "auto", *program)
    assert is_on_gpurt and not was_on_gpurt and texts == expected_texts and "cat" in texts[0]
    assert scores == pytest.approx(expected_scores, abs=2e-5)
