"""PP-OCR's detector, classifier and recogniser, as the rapidocr wheel ships them."""

import os

import numpy as np
import onnx
import pytest
from PIL import Image, ImageDraw, ImageFont

import gpurt
from bench.ocr import SHAPES, pages
from gpurt.runtime.loaded import kernels_of, make_binders
from tests import planning
from tests.comparison import assert_matches, cosine, reference_session
from tests.planning import layout_changes, plan_for_h100

pytestmark = [] if os.environ.get("GPURT_OCR_MODELS") else pytest.mark.network
TEXT = "Gate 47 opens at 9:30 on Friday"


@pytest.mark.parametrize("kind", SHAPES)
def test_agrees_with_onnxruntime(kind, ocr_model):
    model, reference = gpurt.load(ocr_model(kind), device="cpu"), reference_session(ocr_model(kind))
    for shape in SHAPES[kind]:
        x = pages(kind, shape)
        assert_matches(model(x), reference.run(None, {"x": x})[0], label=str(shape))


def as_input(image):
    return (np.asarray(image, np.float32) / 127.5 - 1).transpose(2, 0, 1)[None]


def test_finds_orients_and_reads_a_line(ocr_model):
    detector, classifier, recognizer = (gpurt.load(ocr_model(kind), device="cpu") for kind in ("det", "cls", "rec"))
    page = Image.new("RGB", (640, 160), "white")
    ImageDraw.Draw(page).text((70, 60), TEXT, "black", ImageFont.load_default(30))

    rows, columns = np.nonzero(detector(as_input(page))[0, 0] > 0.3)
    margin = int(np.ptp(rows))  # The detector marks only the core of a line.
    line = page.crop((columns.min() - margin, rows.min() - margin, columns.max() + margin, rows.max() + margin))
    assert line.height < 80
    line = line.resize((line.width * 48 // line.height, 48))

    start = line.crop((0, 0, 192, 48))
    assert [classifier(as_input(each)).argmax() for each in (start, start.rotate(180))] == [0, 1]

    metadata = {entry.key: entry.value for entry in onnx.load(ocr_model("rec")).metadata_props}
    letters = ["", *metadata["character"].splitlines(), " "]
    best = recognizer(as_input(line))[0].argmax(-1)
    assert "".join(letters[index] for index in best[np.diff(best, prepend=0) != 0]).strip() == TEXT


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("kind", SHAPES)
def test_stays_on_the_gpu_in_little_memory(kind, precision, ocr_model):
    plan = plan_for_h100(ocr_model(kind), precision)
    assert len(plan.steps) == 1
    assert plan.segments
    for shape in SHAPES[kind]:
        memory = planning.memory(plan, {"x": shape})
        assert memory.arena_bytes <= 1.2 * memory.live_bytes
    if kind == "det":
        assert layout_changes(plan) == ["input", "output"]
    if kind == "rec":  # Each is compiled in a cold load.
        assert len(kernels_of(make_binders(plan, {}))) <= 40


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("kind", "shape"), [("det", (1, 3, 64, 96)), ("cls", (2, 3, 48, 96)), ("rec", (1, 3, 48, 72))])
def test_on_the_cuda_backend(kind, shape, precision, ocr_model, cuda, emulated):
    if emulated and os.environ.get("GPURT_COMPILE_ALL") != "1":
        pytest.skip("the emulator takes minutes to compile it; set GPURT_COMPILE_ALL=1")
    x = pages(kind, shape)
    (expected,) = reference_session(ocr_model(kind)).run(None, {"x": x})
    result = gpurt.load(ocr_model(kind), device=cuda, precision=precision)(x)
    if precision == "fp32":
        assert_matches(result, expected)
    else:
        assert cosine(result, expected) >= 0.999
