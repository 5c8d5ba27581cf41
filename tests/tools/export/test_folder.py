"""Export never loses a file."""

import errno
from pathlib import Path

import pytest

import gpurt
from gpurt.tools.export import export_python
from gpurt.tools.export.codegen import package_name


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("was_exported", [False, True])
def test_a_folder_with_other_files_is_refused(was_exported, dense, tmp_path):
    (folder := tmp_path / "out").mkdir()
    if was_exported:
        export_python(str(dense), folder)
    (folder / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(gpurt.Error, match=r"'notes\.txt', which export did not write"):
        export_python(str(dense), folder)
    assert contents(tmp_path) == before


def test_an_earlier_export_is_replaced_whole(dense, saved, tmp_path):
    export_python(str(dense), tmp_path / "out")
    (tmp_path / "out/out/__pycache__").mkdir()
    (tmp_path / "out/out/__pycache__/model.pyc").touch()
    export_python(str(saved(lambda g: g.Neg(g.input(2)))), tmp_path / "out")
    assert "ops.Neg" in (tmp_path / "out/out/model.py").read_text()
    assert not (tmp_path / "out/out/numpy_ops/linear").exists()


def test_a_failure_at_the_last_step_loses_nothing(dense, tmp_path, monkeypatch):
    export_python(str(dense), tmp_path / "out")
    before, rename = contents(tmp_path), Path.rename

    def failing(path, target):
        if path.name == "new":
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", failing)
    with pytest.raises(gpurt.Error, match="No space left"):
        export_python(str(dense), tmp_path / "out")
    assert contents(tmp_path) == before


def test_an_op_with_no_source_is_refused(saved, tmp_path):
    path = saved(lambda g: g.StringConcat(g.input(2, dtype=object), g.input(2, dtype=object)))
    with pytest.raises(gpurt.Error, match=r"Cannot export the StringConcat node .* --format onnx"):
        export_python(str(path), tmp_path / "out")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("device", "precision"), [("cuda:1", "fp32"), ("cpu", "fp16")])
def test_choices_are_checked(device, precision, dense, tmp_path):
    with pytest.raises(gpurt.Error, match="cuda"):
        export_python(str(dense), tmp_path / "out", device, precision)


@pytest.mark.parametrize(("folder", "name"), [("ocr-v6.1", "ocr_v6_1"), ("3d", "model_3d"), ("json", "model_json")])
def test_package_names_can_be_imported(folder, name):
    assert package_name(Path(folder)) == name


def test_folders_in_other_scripts_give_distinct_names():
    names = {package_name(Path(folder)) for folder in ("检测", "识别", "检测_v1", "识别_v1", "model", "v1")}
    assert len(names) == 6
    assert all(name.isidentifier() and name.isascii() for name in names)


def test_a_private_export_stays_private(dense, tmp_path):
    export_python(str(dense), folder := tmp_path / "out")
    folder.chmod(0o700), (folder / "out/weights.bin").chmod(0o600)
    export_python(str(dense), folder)
    assert [path.stat().st_mode & 0o777 for path in (folder, folder / "out/weights.bin")] == [0o700, 0o600]
