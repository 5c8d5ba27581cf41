"""`gpurt inspect`, and its page in a browser."""

import json
import re
import shutil
import sys

import numpy as np
import onnx
import pytest

import gpurt
from tests.cases.builder import Builder

MARKUP = '</script><img src=x onerror="document.title=1">$style\x1b[2J'


def mixed(g):
    hidden = g.Relu(g.MatMul(g.input("n", 8), g.weight(8, 16)))
    flat = g.Reshape(hidden, g.Concat(g.Shape(hidden, end=1), [4, 4], axis=0))
    return g.Neg(g.Hardmax(flat)), g.Softmax(flat)


def save(folder, build, edit=lambda graph: None):
    g = Builder()
    model = g.model(build(g))
    edit(model.graph)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def runners(command, *arguments):
    result = command("inspect", *arguments, "--json")
    assert result.status == 0, result.err
    return {layer["op"]: layer for layer in json.loads(result.out)["layers"]}


def conv_with_a_shift(g):
    return g.Relu(g.Add(g.Conv(g.input("n", 3, "h", "w"), g.weight(16, 3, 3, 3)), g.normal(16, 1, 1)))


def test_each_pass_is_listed_with_what_it_changed(command, tmp_path):
    arguments = ("inspect", save(tmp_path, conv_with_a_shift), "--device=cuda", "--precision=fp16", "--passes")
    passes = {each["name"]: each for each in json.loads(command(*arguments, "--json").out)["passes"]}
    assert list(passes).index("fold_into_convolution") < list(passes).index("lower_precision")
    assert (passes["fold_into_convolution"]["removed"], passes["lower_precision"]["added"]) == ({"Add": 1}, {"Cast": 2})
    assert passes["choose_layout"]["changed"] == {"Cast": 1}
    assert not any(passes["fuse_gelu"][key] for key in ("added", "removed", "changed"))
    assert all(each["milliseconds"] > 0 for each in passes.values())
    assert re.search(r"\n  fold_into_convolution +[0-9.]+ ms  removed 1 x Add", command(*arguments).out)


def test_the_graph_is_dumped_after_the_pass_that_is_named(command, tmp_path):
    path = save(tmp_path, conv_with_a_shift, lambda graph: setattr(graph.node[0], "name", MARKUP))
    before, after = (
        command("inspect", path, "--device=cpu", "--dump-after", name).out.partition("Graph:")[2]
        for name in ("fold_constants", "fold_into_convolution")
    )
    assert "= Add(%1, weight float32[16, 1, 1])" in before and "Add(" not in after
    assert "%1: float32[n, 16, " in after and "\x1b" not in after
    refused = command("inspect", path, "--device=cpu", "--dump-after", "lower_precision")
    assert refused.status == 1 and "use claim_custom_ops, check_form" in refused.err


def test_the_report_counts_what_the_file_holds(command, tmp_path):
    found = json.loads(command("inspect", save(tmp_path, mixed), "--device", "cpu", "--json").out)
    assert found["inputs"] == [{"name": "x0", "dtype": "float32", "shape": ["n", 8]}]
    assert [each["dtype"] for each in found["outputs"]] == ["float32", "float32"]
    assert found["weights"]["float32"] == {"tensors": 1, "elements": 128, "bytes": 512}
    assert found["ops"] == dict.fromkeys(
        ("MatMul", "Relu", "Shape", "Concat", "Reshape", "Hardmax", "Neg", "Softmax"), 1
    )
    assert {each["runner"] for each in found["layers"]} == {"port", "numpy", "sizes"}
    assert found["problem"] is None


def test_a_plan_for_a_gpu_needs_none_and_says_so(command, tmp_path, emulated):
    options = (save(tmp_path, mixed), "--device", "cuda", "--precision", "fp16")
    layers = runners(command, *options)
    assert [(layers[op]["runner"], layers[op]["precision"]) for op in ("MatMul", "Hardmax", "Shape")] == [
        ("cuda", "fp16"),
        ("fallback", "fp32"),
        ("sizes", "int64"),
    ]
    assert runners(command, *options, "--keep-fp32", layers["MatMul"]["name"])["MatMul"]["precision"] == "fp32"
    text = command("inspect", *options, "--layers").out
    assert f"1 x Hardmax ({layers['Hardmax']['name']!r}): it has no kernel" in text
    assert repr(layers["MatMul"]["name"]) in text
    assert ("none is usable here" in text) == emulated


def test_it_agrees_with_a_load_and_compiles_nothing(command, tmp_path, cuda, emulator):
    path, before = save(tmp_path, mixed), emulator.compiles
    layer = runners(command, path)["Hardmax"]
    assert emulator.compiles == before
    assert f"{layer['name']!r} on the host, because {layer['reason']}." in gpurt.load(path).explain()


def test_tensorrt_takes_what_its_parser_and_the_ranges_allow(command, tmp_path):
    def build(g):
        return g.NonZero(g.Tanh(g.MatMul(g.Relu(g.MatMul(g.input("n", 8), g.weight(8, 8))), g.weight(8, 8))))

    options = (save(tmp_path, build), "--backend", "tensorrt")
    layers = runners(command, *options, "--shape", "x0=1x8:2x8:4x8")
    assert [(layers[op]["runner"], layers[op]["engine"]) for op in ("Tanh", "NonZero")] == [
        ("tensorrt", 1),
        ("fallback", None),
    ]
    assert "no profile gives its range" in runners(command, *options)["Tanh"]["reason"]


def test_control_flow_and_paddle_models(command, tmp_path, exports):
    def build(g):
        x = g.Relu(g.input("n"))
        branches = {
            name: g.subgraph(lambda op=op: op(x)) for name, op in (("then_branch", g.Neg), ("else_branch", g.Abs))
        }
        return g.If(g.input(dtype=bool), **branches)

    layers = runners(command, save(tmp_path, build), "--device", "cuda", "--html", tmp_path / "page.html")
    assert [layers[op]["runner"] for op in ("If", "Neg", "Abs")] == ["control", "cuda", "cuda"]
    for backend, runner in (("native", "numpy"), ("onnxruntime", "onnxruntime")):
        layers = runners(command, exports["pir"] / "recognizer", "--device", "cpu", "--backend", backend)
        assert layers["Conv"]["runner"] == runner


@pytest.mark.parametrize("has_gpu", [False, True])
def test_onnx_runtime_keeps_float32_on_a_gpu(command, tmp_path, request, has_gpu):
    device = request.getfixturevalue("cuda") if has_gpu else "cuda"
    options = ("--device", device, "--backend", "onnxruntime", "--precision", "fp16", "--json")
    assert json.loads(command("inspect", save(tmp_path, mixed), *options).out)["precision"] == "fp32"


def test_unsupported_ops_are_all_named(command, tmp_path):
    g = Builder()
    model = g.model(mixed(g))
    model.opset_import.add(domain="acme", version=1)
    for node in model.graph.node:
        node.domain = "acme" * (node.op_type in ("Relu", "Neg"))
    onnx.save(model, path := tmp_path / "model.onnx")
    layers = runners(command, path, "--device", "cpu")
    assert [op for op, layer in layers.items() if layer["runner"] == "unsupported"] == ["Relu", "Neg"]
    text = command("inspect", path, "--device", "cpu").out
    assert all(part in text for part in ("It does not load", "acme::Relu is not", "acme::Neg is not", "'x0': float32"))
    assert text.splitlines()[1].startswith("It does not load")


def test_mistakes_leave_an_old_page_alone(command, tmp_path, monkeypatch):
    (page := tmp_path / "page.html").write_text("old")
    assert "missing.onnx" in command("inspect", tmp_path / "missing.onnx", "--html", page).err
    path = save(tmp_path, mixed)
    assert "Cannot write" in command("inspect", path, "--html", tmp_path / "no" / "page.html").err
    assert "'cuda:1'" in command("inspect", path, "--device", "gpu").err
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert 'pip install "gpurt[inspect]"' in command("inspect", path, "--html", page).err
    assert page.read_text() == "old"


@pytest.fixture(scope="module")
def browser():
    if (program := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, timeout=300_000)


@pytest.fixture
def show(browser, command, tmp_path):
    """Opens a model's page, which may neither fail nor fetch anything."""
    page, troubles, file = browser.new_page(viewport={"width": 1280, "height": 800}), [], tmp_path / "page.html"
    page.set_default_timeout(120_000)
    page.on("pageerror", troubles.append)
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda request: request.url == file.as_uri() or troubles.append(request.url))

    def show(path):
        result = command("inspect", path, "--device", "cuda", "--precision", "fp16", "--html", file)
        assert result.status == 0 and "\x1b" not in result.out
        page.goto(file.as_uri())
        return page

    yield show
    page.close()
    assert not troubles


def test_the_page_colours_layers_and_gives_reasons_and_names_stay_text(show, tmp_path):
    def rename(graph):
        next(node for node in graph.node if node.op_type == "Hardmax").name = MARKUP

    page = show(path := save(tmp_path, mixed, rename))
    product, fallback = (page.locator(".layer", has=page.locator(".op", has_text=op)) for op in ("MatMul", "Hardmax"))
    assert product.locator(".box").get_attribute("fill") != fallback.locator(".box").get_attribute("fill")
    assert product.locator(".precision").text_content() == "fp16"
    fallback.click()
    assert page.locator("#details p").first.text_content() == MARKUP
    assert page.locator("#details .reason").text_content() == "it has no kernel"
    assert page.locator("img").count() == 0 and page.title() == str(path)
    page.locator("#details button", has_text="Neg").click()
    assert page.locator(".selected .op").text_content() == "Neg"


def test_a_thousand_layers_are_laid_out_and_can_be_searched(show, tmp_path):
    def build(g):
        x, mask = g.input("n", 8), g.input("n", 8)
        for _ in range(250):
            x = g.Add(g.Tanh(g.Mul(g.MatMul(x, g.weight(8, 8)), mask)), x)
        return g.Hardmax(x)

    page = show(save(tmp_path, build))
    corners = np.array(
        page.locator(".layer").evaluate_all("all => all.map(each => each.getCTM()).map(m => [m.e, m.f])")
    )
    assert len(corners) > 1000
    assert ((np.abs(corners[:, None] - corners) < (168, 44)).all(-1).sum(1) == 1).all()  # No box overlaps another.
    page.fill("#search", "tanh CUDA")
    page.press("#search", "Enter")
    assert (page.locator("#matches").text_content(), page.locator(".match").count()) == ("2 of 250", 250)
    page.fill("#search", "no kernel")
    found, view = page.locator(".selected").bounding_box(), page.locator("#view").bounding_box()
    assert page.locator(".selected .op").text_content() == "Hardmax"
    assert view["y"] < found["y"] < view["y"] + view["height"] and 0 < found["x"] < view["width"]
    page.fill("#search", "nothing like it")
    assert page.locator("#matches").text_content() == "No match"
