"""Paddle's files: their names, their versions, and what can be wrong with them."""

import json
import pickle
import shutil

import numpy as np
import pytest

import gpurt
from gpurt.frontends import read_bytes, read_model
from gpurt.frontends.paddle import read_paddle
from gpurt.frontends.paddle.formats.messages import ProgramDesc
from tests.frontends.oracle import assert_close, session
from tests.frontends.paddle_cases import assert_loads_as_in_paddle, recorded_runs


def program_of(folder):
    (path,) = (path for path in folder.glob("inference.*") if path.suffix != ".pdiparams")
    return path


@pytest.fixture
def separate(paddle_cases, tmp_path):
    return shutil.copytree(paddle_cases / "2.6.2/OneFileEach", tmp_path / "separate")


@pytest.fixture
def pir(paddle_cases, tmp_path):
    return shutil.copytree(paddle_cases / "3.3.1/Recogniser", tmp_path / "pir") / "inference.json"


def test_file_and_prefix_under_spaces_and_chinese_letters(recogniser, tmp_path):
    folder = recogniser.rename(tmp_path / "文字 识别")
    assert_loads_as_in_paddle(folder, program_of(folder))
    assert_loads_as_in_paddle(folder, str(folder / "inference"))


def test_content_decides_the_format(recogniser):
    program = program_of(recogniser)
    program.rename(program.with_suffix(".pdmodel" if program.suffix == ".json" else ".json"))
    assert_loads_as_in_paddle(recogniser)


@pytest.mark.parametrize(("program", "parameters"), [("__model__", "__params__"), ("model", "params")])
def test_names_from_paddle_1(recogniser, program, parameters):
    program_of(recogniser).rename(recogniser / program)
    (recogniser / "inference.pdiparams").rename(recogniser / parameters)
    assert_loads_as_in_paddle(recogniser)


def test_upper_case_names(recogniser):
    for file in list(recogniser.glob("inference.*")):
        file.rename(file.with_name(file.name.upper()))
    (recogniser / "other.pdiparams").write_bytes(bytes(16) + b"\4")
    assert_loads_as_in_paddle(recogniser)
    assert_loads_as_in_paddle(recogniser, recogniser / "INFERENCE")


def test_a_renamed_program_takes_the_only_parameters_unless_another_might(recogniser):
    renamed = program_of(recogniser).rename(recogniser / "download (1)")
    assert_loads_as_in_paddle(recogniser)
    shutil.copy(renamed, recogniser / "inference.pdmodel")
    with pytest.raises(gpurt.Error, match="expected its parameters beside it"):
        read_model(renamed)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_pir_as_an_editor_saves_it(pir, encoding):
    pir.write_text(json.dumps(json.loads(pir.read_text()), indent=2), encoding, newline="\r\n")
    assert_loads_as_in_paddle(pir.parent)


def test_buffers(recogniser):
    model = read_bytes(program_of(recogniser).read_bytes(), (recogniser / "inference.pdiparams").read_bytes())
    inputs, expected = next(recorded_runs(recogniser, 1))
    assert_close(session(model).run(None, {"x0": inputs[0]})[0], expected[0])


def test_unknown_pir_version_is_named(pir):
    document = json.loads(pir.read_text())
    document["base_code"]["version"] = 99
    pir.write_text(json.dumps(document))
    with pytest.raises(gpurt.Error, match=r"expected PIR of version \d+ or earlier, found .* version 99\. Upgrade"):
        read_model(pir)


def test_unknown_ops_are_listed_at_once_in_pir(pir):
    pir.write_text(pir.read_text().replace('"1.conv2d"', '"1.warp"').replace('"1.softmax"', '"7.custom"'))
    with pytest.raises(gpurt.Error, match=r"found 7\.custom \(1\), warp \(1\)\. Export"):
        read_model(pir)


def test_unknown_ops_are_listed_at_once_inside_blocks_too(paddle_cases):
    program = ProgramDesc.FromString((paddle_cases / "2.6.2/Loops/inference.pdmodel").read_bytes())
    program.blocks[0].ops.add(type="warp")
    program.blocks[1].ops.add(type="fold_space")
    program.blocks[1].ops.add(type="warp")
    with pytest.raises(gpurt.Error, match=r"found fold_space \(1\), warp \(2\)\. Export"):
        read_paddle(program.SerializeToString())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"EXPLICIT"', '"CIRCULAR"', "'conv2d'.* does not support padding_algorithm='CIRCULAR'"),
        ('"N":"groups"', '"N":"novelty"', "'conv2d'.* does not support novelty=1"),
    ],
)
def test_unhandled_attribute_is_never_ignored(pir, old, new, message):
    pir.write_text(pir.read_text().replace(old, new))
    with pytest.raises(gpurt.Error, match=message):
        read_model(pir)


def test_cut_program(recogniser):
    content, parameters = program_of(recogniser).read_bytes(), (recogniser / "inference.pdiparams").read_bytes()
    for length in range(1, len(content) - 20, len(content) // 40):
        with pytest.raises(gpurt.Error, match=r"expected .* found"):
            read_paddle(content[:length], parameters)


def test_damaged_program_loads_or_raises_our_error(recogniser):
    content, parameters = program_of(recogniser).read_bytes(), (recogniser / "inference.pdiparams").read_bytes()
    random, refused = np.random.default_rng(0), 0
    for position in random.integers(len(content), size=60):
        try:
            read_paddle(content[:position] + random.bytes(1) + content[position + 1 :], parameters)
        except gpurt.Error:
            refused += 1
    assert refused > 20


# The first record is of batch_norm2d_0.b_0, four floats: 20 bytes of header, 4 of type and shape, and 16 of data.
@pytest.mark.parametrize(
    ("length", "message"),
    [
        (10, r"'batch_norm2d_0\.b_0' at byte 4: expected 8 bytes of header, found 6 before the end"),
        (30, r"'batch_norm2d_0\.b_0' at byte 24: expected 16 bytes of data, found 6 before the end"),
        (40, r"'batch_norm2d_0\.w_0' at byte 40: expected 4 bytes of header, found 0 before the end"),
        (-1, r"expected [\d,]+ bytes of data, found [\d,]+ before the end"),
        (0, r"expected Paddle parameters, .* found an empty file"),
    ],
    ids=["in a header", "in data", "at a boundary", "by one byte", "to nothing"],
)
def test_cut_parameters(recogniser, length, message):
    file = recogniser / "inference.pdiparams"
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(gpurt.Error, match=rf"inference\.pdiparams: .*{message}"):
        read_model(recogniser)


def test_trailing_bytes(recogniser):
    file = recogniser / "inference.pdiparams"
    size = file.stat().st_size
    file.write_bytes(file.read_bytes() + bytes(3))
    with pytest.raises(
        gpurt.Error, match=rf"inference\.pdiparams: expected {size:,} bytes .* found {size + 3:,}\. Use"
    ):
        read_model(recogniser)


def test_parameters_of_another_model(recogniser, paddle_cases):
    shutil.copy(paddle_cases / "2.6.2/Encoder/inference.pdiparams", recogniser)
    with pytest.raises(gpurt.Error, match=r"'batch_norm2d_0\.b_0' .* expected shape \[4\], found FLOAT \[9, 4\]"):
        read_model(recogniser)


def test_missing_parameters(recogniser):
    (recogniser / "inference.pdiparams").unlink()
    with pytest.raises(gpurt.Error, match=r"expected its parameters beside it, in inference\.pdiparams .* Copy them"):
        read_model(recogniser)


def test_nothing_is_unpickled(recogniser, tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    (recogniser / "inference.pdiparams.info").write_bytes(pickle.dumps(Marker()))
    read_model(recogniser)
    (recogniser / "inference.pdiparams").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(gpurt.Error, match="a pickled checkpoint"):
        read_model(recogniser)
    assert not (tmp_path / "unpickled").exists()


def test_one_missing_file_is_named(separate):
    (separate / "conv2d_0.w_0").unlink()
    with pytest.raises(gpurt.Error, match=r"expected a file for parameter 'conv2d_0\.w_0', found none"):
        read_model(separate)


def test_parameter_name_cannot_lead_out_of_the_folder(separate):
    (separate / "conv2d_0.w_0").rename(separate.parent / "other.w_0")
    program = separate / "__model__"
    program.write_bytes(program.read_bytes().replace(b"conv2d_0.w_0", b"../other.w_0"))
    with pytest.raises(gpurt.Error, match=r"expected parameters inside .* found the name '\.\./other\.w_0'"):
        read_model(separate)
