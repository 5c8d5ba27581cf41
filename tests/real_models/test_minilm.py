"""A text encoder from the Hugging Face hub."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import gpurt
from tests.comparison import assert_matches, cosine, reference_session

pytestmark = pytest.mark.network
REPOSITORY, FILE = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
BATCHES = [
    ["Hello"],
    ["A cat sleeps on the warm mat.", "The kitten is asleep on a rug.", "Rates rose."],
    ["Every call may bring a text of another length, and none of them should be slow. " * 9, "Short."],
]


def encoded(texts):
    """Every word of the texts is a whole token."""
    tokenizer = json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_text(encoding="utf-8"))
    vocabulary = tokenizer["model"]["vocab"]
    rows = [[vocabulary[word] for word in ("[CLS]", *re.findall(r"\w+|\S", text.lower()), "[SEP]")] for text in texts]
    ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}


@pytest.fixture(scope="module")
def reference():
    return reference_session(hf_hub_download(REPOSITORY, FILE))


def test_agrees_with_onnxruntime(reference):
    model = gpurt.load(f"hf://{REPOSITORY}/{FILE}", device="cpu")
    for feeds in map(encoded, BATCHES):
        assert_matches(model(**feeds), reference.run(None, feeds)[0])


def test_on_the_cuda_backend(reference, cuda):
    feeds = encoded(BATCHES[1])
    model = gpurt.load(f"hf://{REPOSITORY}/{FILE}", device=cuda)
    assert len(model._plan.steps) == 1
    assert_matches(model(**feeds), reference.run(None, feeds)[0])


def test_fp16_with_rows_padded_on_either_side_and_wholly(reference, cuda):
    feeds = encoded(BATCHES[1])
    feeds["attention_mask"][0, :3] = feeds["attention_mask"][1] = 0
    result = gpurt.load(f"hf://{REPOSITORY}/{FILE}", device=cuda, precision="fp16")(**feeds)
    for row, expected in zip(result, reference.run(None, feeds)[0], strict=True):
        assert cosine(row, expected) >= 0.999
