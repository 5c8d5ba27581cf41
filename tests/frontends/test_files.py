"""Finding the model that a path stands for, and saying what is wrong with a file that is none."""

import gzip
import io
import pickle
import tarfile
import zipfile

import numpy as np
import pytest

import gpurt
from gpurt.frontends import read_model
from tests.frontends.onnx_models import assert_is_linear, linear, save


def zipped(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, "content")
    return buffer.getvalue()


FOREIGN = {
    "an empty file": b"",
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "an HTML or XML page": b"\n<!DOCTYPE html><title>Sign in</title>",
    "a PyTorch checkpoint": zipped("archive/data.pkl"),
    "a server's error message": b"Entry not found",
    "a layer that gpurt saved": zipped("layer.json"),
    "NumPy arrays": zipped("weight.npy"),
    "a TensorRT engine": b"ftrt\0\0\0\0",
    "zeros, as an unfinished download leaves": bytes(4096),
    "a zip archive": zipped("model.onnx"),
    "a compressed archive": gzip.compress(b"model"),
    "a tar archive": tarfile.TarInfo("model.onnx").tobuf(),
    "a pickled checkpoint": pickle.dumps({"weight": [1.0]}),
    "a safetensors checkpoint": (20).to_bytes(8, "little") + b'{"__metadata__": {}}',
    "another runtime's model": b"GGUF\3\0\0\0",
    "what looks like Paddle parameters": bytes(16) + b"\4\0\0\0",
    "JSON that is not a Paddle program": b'{"hidden_size": 8}',
    "a file that begins with": b"\x89PNG\r\n",
}


@pytest.mark.parametrize("name", ["model.onnx", "model.pdmodel", "model.json", "__model__", "weights.bin"])
def test_content_decides_the_format(tmp_path, name):
    assert_is_linear(save(linear(), tmp_path / name))
    assert_is_linear(tmp_path)


@pytest.mark.parametrize("name", ["MODEL.ONNX", "Net.Onnx", "unpacked/net.onnx", "onnx/MODEL.ONNX"])
def test_names_as_people_have_them(tmp_path, name):
    path = save(linear(), tmp_path / name)
    path.with_name(f"._{path.name}").write_bytes(b"\0\5\x16\7")
    for source in (path, f"{path}/", path.with_suffix(""), tmp_path, f"{tmp_path}/"):
        assert_is_linear(source)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("inference.json", "a Git LFS pointer"),
        ("model.safetensors", "a safetensors checkpoint"),
        ("model.tar", "a tar archive"),
        ("best.pdparams", "a pickled checkpoint"),
    ],
)
def test_folder_with_no_model_says_what_its_file_is(tmp_path, name, kind):
    (tmp_path / name).write_bytes(FOREIGN[kind])
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(gpurt.Error, match=f"{name}: expected a model, found {kind}"):
        read_model(tmp_path)


@pytest.mark.parametrize("source", ["", "inference", "inference.json"])
@pytest.mark.parametrize(("content", "cause"), [(b"", "an empty file"), (bytes(99), "zeros")])
def test_a_program_that_did_not_arrive_is_named(tmp_path, source, content, cause):
    (tmp_path / "inference.json").write_bytes(content)
    (tmp_path / "inference.pdiparams").write_bytes(bytes(16) + b"\5\0\0\0")
    with pytest.raises(gpurt.Error, match=rf"inference\.json: expected .*found {cause}"):
        read_model(tmp_path / source)


def test_prefix(tmp_path):
    assert_is_linear(save(linear(), tmp_path / "v1.2.onnx").with_suffix(""))


def test_folder_prefers_the_usual_name_and_passes_over_settings(tmp_path):
    save(linear(), tmp_path / "onnx/model.onnx")
    (tmp_path / "onnx/model_int8.onnx").write_bytes(b"")
    (tmp_path / "config.json").write_text('{"hidden_size": 8}')
    assert_is_linear(tmp_path)


def test_folder_with_several_models_lists_them(tmp_path):
    for name in ("encoder.onnx", "decoder.onnx"):
        save(linear(), tmp_path / name)
    with pytest.raises(gpurt.Error, match=r"expected one model, found decoder\.onnx, encoder\.onnx\. Name the file"):
        read_model(tmp_path)


def test_folder_with_no_model_lists_what_it_holds(tmp_path):
    (tmp_path / "best.pdparams").write_bytes(pickle.dumps({}))
    with pytest.raises(gpurt.Error, match=r"expected a folder with an ONNX model .* found best\.pdparams\. Pass"):
        read_model(tmp_path)


def test_missing_file_lists_its_neighbours(tmp_path):
    save(linear(), tmp_path / "model.onnx")
    with pytest.raises(gpurt.Error, match=r"modle\.onnx: expected .* found none; .* holds model\.onnx\. Check"):
        read_model(tmp_path / "modle.onnx")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("no/such/model.onnx", "there is no folder no/such"),
        ("n" * 5000, "Cannot read"),
        ("nul\0.onnx", "found none"),
        ("", "found an empty string"),
        ("https://example.invalid/model.onnx", "found a URL"),
        (b"\x08\x08", "found bytes"),
        (None, "found NoneType"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_sources_that_are_no_file(source, message):
    with pytest.raises(gpurt.Error, match=message):
        read_model(source)


@pytest.mark.parametrize("kind", FOREIGN)
def test_foreign_file_is_named(tmp_path, kind):
    (tmp_path / "model.onnx").write_bytes(FOREIGN[kind])
    with pytest.raises(gpurt.Error, match=rf"model\.onnx: expected an ONNX model or a Paddle .* found {kind}.*\. \w+"):
        read_model(tmp_path / "model.onnx")


def test_onnx_file_cut_anywhere(tmp_path):
    content = linear().SerializeToString()
    for length in range(len(content)):
        path = tmp_path / f"{length}.onnx"
        path.write_bytes(content[:length])
        with pytest.raises(gpurt.Error, match=rf"{length}\.onnx: expected .* found"):
            read_model(path)


def test_damaged_onnx_file_loads_or_raises_our_error(tmp_path):
    content = linear().SerializeToString()
    random = np.random.default_rng(0)
    refused = 0
    for position in range(len(content)):
        path = tmp_path / f"{position}.onnx"
        path.write_bytes(content[:position] + random.bytes(1) + content[position + 1 :])
        try:
            read_model(path)
        except gpurt.Error:
            refused += 1
    assert refused > len(content) // 3
