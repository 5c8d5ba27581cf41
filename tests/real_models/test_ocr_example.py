"""The whole OCR program, on pages whose text is known."""

import json
import os
import shutil
import sys

import onnx
import pytest
import yaml
from PIL import Image, ImageDraw, ImageFont

from examples import ocr
from tests.frontends.mock_hub import MockHub

pytestmark = [] if os.environ.get("GPURT_OCR_MODELS") else pytest.mark.network
LINES = {(30, 30): "Invoice 20481", (400, 32): "Paid in full", (30, 100): "Gate 47 opens at 9:30 on Friday"}


def page(path, lines=LINES, angle=0):
    image = Image.new("RGB", (620, 170), "white")
    for place, text in lines.items():
        ImageDraw.Draw(image).text(place, text, "black", ImageFont.load_default(28))
    image.rotate(angle, Image.BICUBIC, expand=True, fillcolor="white").save(path)
    return path


@pytest.fixture
def run(ocr_model, capsys):
    def run(image, *options, recognizer=None):
        models = ["--detector", ocr_model("det"), "--recognizer", recognizer or ocr_model("rec")]
        return ocr.main(list(map(str, [image, *models, "--device", "cpu", *options]))), *capsys.readouterr()

    return run


def test_reads_a_page_in_order(run, tmp_path):
    status, printed, _ = run(page(tmp_path / "发票 1.png"), "--json")
    assert status == 0
    for line, ((left, top), text) in zip(json.loads(printed), LINES.items(), strict=True):
        assert line["text"] == text
        assert line["corners"][0] == [pytest.approx(left, abs=15), pytest.approx(top, abs=15)]


def test_a_tilted_page_with_the_characters_in_a_hub_models_settings(run, ocr_model, tmp_path, monkeypatch):
    hub = MockHub(tmp_path)
    hub.snapshot_download = lambda name, allow_patterns: os.path.dirname(
        hub.hf_hub_download(name, "inference.yml", "model", "main")
    )
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    (folder := hub.remote / "someone/reader").mkdir(parents=True)
    model = onnx.load(ocr_model("rec"))
    characters = next(entry.value for entry in model.metadata_props if entry.key == "character").splitlines()
    del model.metadata_props[:]
    onnx.save(model, folder / "inference.onnx")
    (folder / "inference.yml").write_text(yaml.safe_dump({"PostProcess": {"character_dict": characters}}))
    status, printed, _ = run(page(tmp_path / "page.jpg", angle=12), recognizer="hf://someone/reader")
    assert status == 0
    assert set(printed.replace(" ", "").split()) == {text.replace(" ", "") for text in LINES.values()}


def test_a_blank_page_has_no_lines(run, tmp_path):
    assert run(page(tmp_path / "blank.png", {}), "--json")[:2] == (0, "[]\n")


def test_mistakes(run, tmp_path):
    shutil.copy(__file__, tmp_path / "text.png")
    (tmp_path / "few.txt").write_text("a\nb\n")
    assert "is not an image" in run(tmp_path / "text.png")[2]
    assert "there are 2 characters" in run(page(tmp_path / "page.png"), "--characters", tmp_path / "few.txt")[2]
