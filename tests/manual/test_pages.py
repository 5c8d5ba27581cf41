"""The manual's code, run as it is written, in a folder that has the files which it names."""

import os
import re
import shlex
import shutil
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest

import gpurt
from docs import generate
from gpurt.build import custom_ops as custom
from gpurt.cli import main
from gpurt.graph.shape_rules import RULES
from gpurt.kernels_cuda.launch.catalogue import all_launchers
from gpurt.numpy_ops.registry import OPERATORS
from gpurt.support import environment
from tests.cases.builder import Builder
from tests.comparison import assert_matches, cosine, reference_session
from tests.frontends.mock_hub import MockHub
from tests.runtime import decoders
from tests.trt.conftest import full, install, private_engine_cache  # noqa: F401

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]}
# The tutorial's blocks depend on each other, so one test follows it. The pages for contributors have their own tests.
USER_PAGES = [page for page in PAGES if page not in ("tutorial", "architecture", "CONTRIBUTING")]
IMAGE = np.random.default_rng(0).standard_normal((1, 3, 8, 8), np.float32)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)


def run_python(page, /, **names):
    for block in blocks(page, "python"):
        exec(compile(block, str(PAGES[page]), "exec"), names)
    return names


def commands_in(block):
    for name, value in re.findall(r"^(\w+)=(\S+)$", block, re.MULTILINE):
        block = block.replace(f"${name}", value)
    words = (shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines())
    return [each[1:] for each in words if each[:1] == ["gpurt"] and each[1] not in ("serve", "doctor", "exec")]


def commands(page):
    return [arguments for block in blocks(page, "sh") for arguments in commands_in(block)]


def exit_status(arguments):
    with pytest.raises(SystemExit) as exit:
        main(arguments)
    return exit.value.code


def succeed(arguments):
    assert exit_status(arguments) == 0, shlex.join(arguments)


def worded_lines(text):
    """Without their numbers, which vary with the machine and with how Pillow draws text."""
    lines = (" ".join(re.sub(r"\d[\d.,]*(e[-+]\d+)?", "#", line).split()) for line in text.splitlines())
    return [line for line in lines if re.search("[A-Za-z]", line)]


def save(g, outputs, path="model.onnx", **names):
    model = g.model(outputs)
    for value in (*model.graph.input, *model.graph.output):
        value.name = names.get(value.name, value.name)
    for listed in (each for node in model.graph.node for each in (node.input, node.output)):
        listed[:] = [names.get(name, name) for name in listed]
    onnx.save(model, path)


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch, exports):
    """ONNX Runtime's scores for IMAGE, from the model.onnx that it puts in the folder."""
    monkeypatch.chdir(tmp_path)
    g = Builder()
    grey = g.ReduceMean(g.input("batch", "channels", "height", "width"), [1])
    hidden = g.Relu(g.Conv(grey, g.weight(16, 1, 3, 3), pads=[1] * 4))
    scores = g.MatMul(g.Flatten(g.GlobalAveragePool(hidden)), g.weight(16, 4))
    save(g, scores, x0="image", **{scores: "scores"})
    Path("samples").mkdir()
    for path in ("image.npy", "samples/first.npy"):
        np.save(path, IMAGE)
    shutil.copytree(exports["pir"] / "small", "paddle_model")
    return reference_session("model.onnx").run(None, {"image": IMAGE})[0]


@pytest.fixture
def own_registries():
    """What a page registers is gone after it."""
    before = [(registry, dict(registry)) for registry in (OPERATORS, RULES, all_launchers(), custom._DEFINITIONS)]
    yield
    for registry, entries in before:
        registry.clear()
        registry.update(entries)


@pytest.mark.parametrize("page", [page for page in USER_PAGES if blocks(page, "python")])
def test_every_page_with_code_is_run(page):
    if page != "serve-a-model":
        assert page in re.findall(r'run_python\(\s*"([\w-]+)"', Path(__file__).read_text())
        return
    for block in blocks(page, "python"):
        compile(block, str(PAGES[page]), "exec")
    assert len(blocks(page, "python")) == 3, "tests/ray/two_nodes.py runs each by name."
    if os.environ.get("GPURT_TEST_CLUSTER") != "1":
        pytest.skip("its code is only parsed; set GPURT_TEST_CLUSTER=1 for tests/ray to run it")


def test_pages_have_distinct_names():
    assert set(ROOT.glob("docs/**/*.md")) <= set(PAGES.values()), "A page hides another of its name from these tests."


@pytest.mark.parametrize("page", USER_PAGES)
def test_named_paths_exist(page):
    pattern = r"(?<![\w/.])(?:bench|docs|examples|gpurt|kernels_cuda|tests|trt)/[\w/.*-]*[\w/]"
    for path in re.findall(pattern, PAGES[page].read_text()):
        assert any(ROOT.glob(path)), path


def test_every_environment_variable_is_listed():
    variables = set(re.findall(r"GPURT_\w+", Path(environment.__file__).read_text()))
    assert variables == set(re.findall(r"GPURT_\w+", PAGES["environment"].read_text()))


def test_links_lead_somewhere():
    for path in PAGES.values():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
            file = path.parent / target if target else path
            assert file.exists(), f"{path.name}: {target}"
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in slugs, f"{path.name}: {target}#{anchor}"


def test_generated_pages_are_current():
    for path, text in generate.pages().items():
        assert path.read_text() == text, generate.__doc__
        assert "|  |" not in text, "A public name has no docstring."


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.network] * (page == "README")) for page in USER_PAGES if commands(page)],
)
def test_commands(page):
    for arguments in commands(page):
        succeed(arguments)
        written = [after for before, after in pairwise(arguments) if before in ("-o", "--output")]
        assert all(Path(name).exists() for name in written)


def test_tutorial(capsys):
    """Follows it from top to bottom. Each `text` block must be in what the block before it printed."""
    Path("examples").symlink_to(ROOT / "examples")
    names, printed = {}, []
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", PAGES["tutorial"].read_text(), re.MULTILINE | re.DOTALL):
        if language == "text":
            assert [line for line in worded_lines(block) if line not in printed] == []
        elif language == "python":
            exec(compile(block, str(PAGES["tutorial"]), "exec"), names)
        else:
            for arguments in commands_in(block):
                assert exit_status(arguments) == (3 if "# Exit status 3" in block else 0), block
        printed = worded_lines(capsys.readouterr().out)


def test_readme(expected):
    assert_matches(run_python("README", x=IMAGE)["y"], expected, "fp16")


def test_run_a_model(expected):
    names = run_python("run-a-model", x=IMAGE)
    for scores in (names["outputs"]["scores"], names["scores"], names["model"](IMAGE)):
        assert_matches(scores, expected, "fp16")


def test_run_a_decoder():
    Path("smollm2").mkdir()
    onnx.save(decoders.llama(), "smollm2/model.onnx")
    summing = "vad (float[n] x, float[n] memory) => (float[n] y, float[n] memory_after)"
    nodes = "{ memory_after = Add(x, memory) y = Neg(memory_after) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {summing} {nodes}'), "vad.onnx")
    names = run_python("run-a-decoder", prompt=[7, 8, 9], chunks=np.ones((3, 1), np.float32))
    tokens = np.array([[7, 8, 9, *names["text"][:-1]]])
    expected = decoders.Reference(decoders.llama(), 1)(decoders.llama_feeds(tokens, 0))
    assert_matches(names["logits"], expected[:, -1:], "fp16")
    assert (names["longer"].length, names["session"].length, np.ravel(names["speech"]).tolist()) == (
        22,
        0,
        [-1, -2, -3],
    )


def test_onnxruntime(expected, monkeypatch):
    names = run_python("move-from-onnx-runtime", x=IMAGE)
    assert_matches(names["scores"], expected)
    assert "ONNX Runtime" in names["model"].explain()


def test_onnx(expected, cuda):
    assert_matches(run_python("onnx", model_proto=onnx.load("model.onnx"), x=IMAGE)["outputs"][0], expected)


def test_int8(expected):
    model = run_python("quantise-to-int8", gpurt=gpurt, samples=[IMAGE])["model"]
    assert model.precision == "int8" and cosine(model(IMAGE), expected) > 0.999


def test_tensorrt(full):  # noqa: F811
    assert "x TensorRT engine" in run_python("use-tensorrt")["model"].explain()


def test_command(expected):
    succeed(next(arguments for arguments in commands("command") if arguments[0] == "run"))
    assert_matches(run_python("command", numpy=np)["scores"], expected)


def test_model_files(exports, tmp_path, monkeypatch):
    shutil.copytree(exports["desc"] / "recognizer", "ocr")
    shutil.copytree(exports["pir"] / "layer", "saved")
    for old, new in (("__model__", "inference.pdmodel"), ("__params__", "inference.pdiparams")):
        Path("ocr", old).rename(Path("ocr", new))
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub := MockHub(tmp_path))
    (folder := hub.remote / "Xenova/all-MiniLM-L6-v2/onnx").mkdir(parents=True)
    shutil.copy("model.onnx", folder)
    run_python("model-files", gpurt=gpurt)
    assert hub.downloads == ["onnx/model.onnx"]


def test_paddle_inference(exports, cuda, cupy, emulated, monkeypatch):
    if emulated:
        monkeypatch.setattr(cupy.ndarray, "argmax", lambda array, axis: array.get().argmax(axis), raising=False)
    shutil.copytree(exports["pir"] / "combined_layer", "export")
    Path("model.onnx").rename("inference.json")  # Content decides the format.
    model = onnx.load("inference.json", format="protobuf")
    model.graph.input[0].name = model.graph.node[0].input[0] = "x"
    Path("inference.json").write_bytes(model.SerializeToString())
    Path("inference.pdiparams").touch()
    normalised = np.ones((1, 3, 48, 320), np.float32)
    names = run_python(
        "move-from-paddle-inference", gpurt=gpurt, image=IMAGE, normalised=cupy.asarray(normalised), np=np
    )
    assert_matches(names["scores"], reference_session("inference.json").run(None, {"x": IMAGE})[0])
    assert names["layer"].function_names() == ["forward", "infer", "pair"]


def test_arrays(cuda, own_registries):
    g = Builder()
    save(g, g.ReduceMean(g.input("n", 1, "h", "w"), [1, 2], keepdims=0), "recognizer.onnx")
    weight, bias = g.weight(2, 3, 3, 3), g.normal(2)
    photo = np.tile(np.arange(9, dtype=np.uint8), (5, 1))
    given = {"weight": weight, "bias": bias, "pixels": IMAGE, "photo": photo, "page": IMAGE}
    models = {"recognizer": gpurt.load("recognizer.onnx", "cpu"), "detector": gpurt.load("model.onnx", "cpu")}
    names = run_python("compile-array-code", gpurt=gpurt, np=np, **given, **models)
    g = Builder()
    save(g, g.Relu(g.Conv(g.input(1, 3, 8, 8), weight, bias, pads=[1] * 4)), "conv.onnx")
    assert_matches(names["result"], reference_session("conv.onnx").run(None, {"x0": IMAGE})[0])
    assert names["layer"](photo)[0] > 230  # The photo is brightest at its right.
    assert names["shift"](np.ones(2, np.float32), amount=2.0).tolist() == [3, 3]


def test_deployment(monkeypatch):
    g = Builder()
    save(g, g.Softmax(g.MatMul(g.input("n", 100), g.weight(100, 3))), "linear.onnx")
    succeed(["export", "linear.onnx", "--format", "python", "-o", "classifier"])
    monkeypatch.syspath_prepend(Path("classifier").resolve())
    x = g.normal(1, 100)
    try:
        assert_matches(
            run_python("deploy-without-gpurt", x=x)["y"], reference_session("linear.onnx").run(None, {"x0": x})[0]
        )
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "classifier"]:
            del sys.modules[name]


def test_testing():
    cases = []
    names = run_python("testing", case=lambda *sizes, **options: lambda build: cases.append(sizes) or build)
    g = Builder()
    save(g, names["sum_over_tokens"](g))
    feeds = g.feeds(cases[0][0])
    assert_matches(gpurt.load("model.onnx", "cpu")(**feeds), feeds["x0"].sum(1))
