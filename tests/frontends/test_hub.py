"""hf:// addresses."""

import shutil
import sys
from pathlib import PurePosixPath

import pytest
from huggingface_hub.utils import parse_hf_uri

import gpurt
from gpurt.frontends import read_model
from gpurt.frontends.hub import parse
from tests.frontends.onnx_models import assert_is_linear, linear, save, save_external
from tests.frontends.paddle_cases import assert_loads_as_in_paddle


@pytest.fixture
def hub(empty_hub):
    repository = empty_hub.remote / "owner/name"
    save_external(linear(), repository / "onnx/model.onnx")
    save(linear(), repository / "onnx/model_int8.onnx")
    (repository / "config.json").write_text("{}")
    return empty_hub


@pytest.mark.parametrize("within", ["", "/", "/onnx", "/onnx/model", "/onnx/model.onnx"])
def test_only_the_model_and_its_weights_are_fetched(hub, within):
    assert_is_linear(f"hf://owner/name{within}")
    assert hub.downloads == ["onnx/model.onnx", "onnx/weights.bin"]


def test_named_variant(hub):
    assert_is_linear("hf://owner/name/onnx/model_int8.onnx")
    assert hub.downloads == ["onnx/model_int8.onnx"]


@pytest.mark.parametrize(
    "source",
    [
        "hf://owner/name",
        "hf://models/owner/name",
        "hf://models/owner/name/onnx/model.onnx",
        "hf://owner/name@v1.0",
        "hf://owner/name@v1.0/onnx/model.onnx",
        "hf://owner/name@refs/pr/3/model.onnx",
        "hf://owner/name@refs/convert/onnx",
        "hf://owner/name@feature%2Fsmall/model.onnx",
        "hf://owner/name/model@2x.onnx",
        "hf://datasets/owner/name@dev/models/a.onnx",
        "hf://spaces/owner/name/",
    ],
)
def test_addresses_are_read_as_the_hubs_own_client_reads_them(source):
    expected = parse_hf_uri(source)
    path = PurePosixPath(expected.path_in_repo)
    assert parse(source) == (expected.type, expected.id, expected.revision or "main", path)


@pytest.mark.parametrize(
    ("source", "folder"),
    [
        ("hf://models/other/name", "other/name"),
        ("hf://owner/name@v2/model.onnx", "owner/name@v2"),
        ("hf://owner/name@refs/pr/3", "owner/name@refs/pr/3"),
        ("hf://datasets/owner/name", "datasets/owner/name"),
    ],
)
def test_the_named_kind_and_revision_is_fetched_and_then_loads_offline(hub, source, folder):
    save_external(linear(), hub.remote / folder / "model.onnx")
    assert_is_linear(source)
    assert hub.downloads == ["model.onnx", "weights.bin"]
    hub.online = False
    assert_is_linear(source)


def test_paddle_model(empty_hub, recogniser):
    shutil.copytree(recogniser, empty_hub.remote / "owner/paddle")
    assert_loads_as_in_paddle(recogniser, "hf://owner/paddle")
    assert empty_hub.downloads[1:] == ["inference.pdiparams"]


def test_paddle_model_with_a_file_for_each_parameter(empty_hub, paddle_cases):
    folder = shutil.copytree(paddle_cases / "2.6.2/OneFileEach", empty_hub.remote / "owner/paddle")
    assert_loads_as_in_paddle(folder, "hf://owner/paddle")


def test_offline_loads_what_was_fetched_before(hub):
    read_model("hf://owner/name")
    hub.online = False
    assert_is_linear("hf://owner/name")


def test_offline_with_nothing_cached(hub):
    hub.online = False
    with pytest.raises(gpurt.Error, match=r"Cannot fetch hf://owner/name: The network is unreachable\. Check"):
        read_model("hf://owner/name")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("hf://owner", "Expected hf://owner/name"),
        ("hf://owner/name/../other", "Expected hf://owner/name"),
        ("hf://models/owner", "Expected hf://owner/name"),
        ("hf://owner/name@", "Expected hf://owner/name"),
        ("hf://owner/name@..%2F..", "Expected hf://owner/name"),
        ("hf://buckets/owner/name", "found a bucket"),
        ("hf://owner/other", "Repository not found.*hf auth login"),
        ("hf://owner/name/absent.onnx", "the repository holds onnx/model.onnx, onnx/model_int8.onnx"),
        ("hf://owner/name/config.json", "found JSON that is not a Paddle program"),
    ],
)
def test_wrong_address(hub, source, message):
    with pytest.raises(gpurt.Error, match=message):
        read_model(source)


def test_missing_client_gives_the_pip_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(gpurt.Error, match="pip install"):
        read_model("hf://owner/name")
