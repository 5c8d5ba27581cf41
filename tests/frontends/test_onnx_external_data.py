"""Weights in files beside the model."""

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.frontends import read_model
from tests.frontends.onnx_models import WEIGHT, assert_is_linear, linear, parse, save, save_external
from tests.frontends.oracle import session


@pytest.fixture
def path(tmp_path):
    return save_external(linear(), tmp_path / "model" / "linear.onnx")


def edit(path, key, value):
    model = onnx.load(path, load_external_data=False)
    next(entry for entry in model.graph.initializer[0].external_data if entry.key == key).value = str(value)
    path.write_bytes(model.SerializeToString())


def test_one_file_for_all(path):
    assert WEIGHT.tobytes() not in path.read_bytes()
    assert_is_linear(path)


def test_one_file_each(tmp_path):
    assert_is_linear(save_external(linear(), tmp_path / "linear.onnx", all_tensors_to_one_file=False))


def test_relative_path_with_spaces_and_chinese_letters(tmp_path, monkeypatch):
    save_external(linear(), tmp_path / "我的 模型" / "线性 层.onnx", location="权 重.bin")
    monkeypatch.chdir(tmp_path)
    assert_is_linear("我的 模型/线性 层.onnx")


def test_unaligned_data_in_a_subfolder(path):
    (path.parent / "data").mkdir()
    (path.parent / "data/odd.bin").write_bytes(b"\1" + WEIGHT.tobytes())
    edit(path, "location", "data/odd.bin")
    edit(path, "offset", 1)
    assert_is_linear(path)


def test_constant_inside_a_branch(tmp_path):
    model = parse("""g (bool c) => (float[3, 4] y) { y = If(c) <
        then_branch = yes () => (float[3, 4] a) { a = Constant<value = float[1] {0}>() },
        else_branch = no () => (float[3, 4] b) { b = Constant<value = float[1] {0}>() }> }""")
    for branch, array in zip(model.graph.node[0].attribute, (WEIGHT, -WEIGHT), strict=True):
        branch.g.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(array))
    path = save_external(model, tmp_path / "model.onnx", convert_attribute=True)
    assert (tmp_path / "weights.bin").stat().st_size >= 2 * WEIGHT.nbytes
    np.testing.assert_array_equal(session(read_model(path)).run(None, {"c": np.array(False)})[0], -WEIGHT)


def test_links_into_one_store_as_in_a_download_cache(path, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for number, file in enumerate(list(path.parent.iterdir())):
        (tmp_path / "snapshot" / file.name).symlink_to(file.rename(file.with_name(f"blob{number}")))
    assert_is_linear(tmp_path / "snapshot" / path.name)


@pytest.mark.parametrize("location", ["../outside.bin", "data/../../outside.bin", "{outside}", "link.bin", "a\0b"])
def test_data_outside_the_folder_is_refused(path, tmp_path, location):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(WEIGHT.tobytes())
    (path.parent / "data").mkdir()
    (path.parent / "link.bin").symlink_to(outside)
    edit(path, "location", location.format(outside=outside))
    with pytest.raises(gpurt.Error, match=r"expected external data inside the model's folder, found .* Put the data"):
        read_model(path)


def test_missing_data(path):
    (path.parent / "weights.bin").unlink()
    with pytest.raises(gpurt.Error, match=r"expected its weights in .*weights\.bin, found no such file\. Copy"):
        read_model(path)


def test_cut_data(path):
    (path.parent / "weights.bin").write_bytes(WEIGHT.tobytes()[:40])
    with pytest.raises(
        gpurt.Error, match=r"weights\.bin: expected 48 bytes .* 'weight' .* file of 40 bytes\. Download"
    ):
        read_model(path)


def test_git_lfs_pointer_in_place_of_data(path):
    # Longer than the weights, so that no size gives it away.
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 64\n"
    (path.parent / "weights.bin").write_text(pointer)
    with pytest.raises(gpurt.Error, match="git lfs pull"):
        read_model(path)


@pytest.mark.parametrize(
    ("key", "value"),
    [("offset", -4), ("offset", 2**62), ("offset", "x"), ("length", 44), ("location", ""), ("location", "n" * 5000)],
    ids=lambda value: str(value)[:20],
)
def test_impossible_entries(path, key, value):
    edit(path, key, value)
    with pytest.raises(gpurt.Error, match=r"expected .* found"):
        read_model(path)


def test_weights_outlive_a_rewritten_file(path):
    model = read_model(path)
    (path.parent / "weights.bin").write_bytes(bytes(64))
    save(linear(), path)
    np.testing.assert_array_equal(model.graph.initializers["weight"].const_value.numpy(), WEIGHT)
