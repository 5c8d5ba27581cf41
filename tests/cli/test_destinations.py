"""A save changes nothing but the content of its file, and never that of an input."""

import os
import shutil
import stat

import numpy as np
import onnx
import pytest

WRITERS = {
    "calibrate": lambda x: ["calibrate", x, "-o"],
    "run": lambda x: ["run", "--device", "cpu", "-i", f"x0={x}", "-o"],
    "export": lambda x: ["export", "--format", "onnx", "-o"],
    "bench": lambda x: ["bench", "--device", "cpu", "--seconds", "0", "-i", f"x0={x}", "--trace"],
}


@pytest.fixture
def write(command, layers, tmp_path):
    model, x = tmp_path / "m.onnx", tmp_path / "x.npy"
    onnx.save(onnx.load(layers.path), model, save_as_external_data=True, location="m.bin", size_threshold=0)
    np.save(x, layers.inputs(n=2, w=3)[0])

    def run(writer, destination):
        name, *options = WRITERS[writer](x)
        return command(name, model, *options, tmp_path / destination)

    return run


@pytest.mark.parametrize("writer", WRITERS)
def test_the_mode_the_owner_and_a_link_stay(writer, write, tmp_path):
    (real := tmp_path / "real").touch(0o600)
    if os.geteuid() == 0:
        os.chown(real, 65534, 65534)
    (tmp_path / "link").symlink_to(real)
    before = real.stat()
    assert write(writer, "link").status == 0
    after = real.stat()
    assert after.st_size and (tmp_path / "link").is_symlink()
    assert (stat.S_IMODE(after.st_mode), after.st_uid, after.st_gid) == (0o600, before.st_uid, before.st_gid)


@pytest.mark.parametrize("writer", WRITERS)
def test_no_input_is_overwritten(writer, write, tmp_path):
    (tmp_path / "link").symlink_to("m.onnx")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name in ("m.onnx", "m.bin", "link", *["x.npy"] * (writer != "export")):
        assert "would destroy a file that this command reads" in write(writer, name).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("name", ["layer.pdiparams", "renamed.bin"])
def test_nor_are_a_paddle_models_parameters(name, command, exports, tmp_path):
    folder = shutil.copytree(exports["pir"] / "layer", tmp_path / "layer")
    parameters = (folder / "layer.pdiparams").rename(folder / name)
    assert "would destroy" in command("export", folder / "layer.json", "--format", "onnx", "-o", parameters).err
