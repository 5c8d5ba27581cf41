"""`gpurt bench`: its figures under a made-up clock, and sweeps."""

import itertools
import json
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import onnx
import onnx.parser
import pytest

import gpurt
from gpurt.cli.sweeps import Sweep, profile_over
from gpurt.support.specs import Spec
from gpurt.tools.profiling import timing

QUICK = ("model.onnx", "--device", "cpu", "--seconds", "0")
PAIRS = """(float[n, w] x) => (float[n, ?, 2] y) <int64[3] to = {0, -1, 2}> {y = Reshape(x, to)}"""


def save_model(text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> graph {text}'), "model.onnx")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(PAIRS)


@pytest.fixture
def clock(monkeypatch):
    """Only calls of a model move it: by 1 ms for each column, and by three times that at a shape's first visit."""
    clock, seen, run = SimpleNamespace(now=0.0), set(), gpurt.Model.run

    def timed(model, inputs):
        shape = inputs["x"].shape
        clock.now += shape[1] * (1 if shape in seen else 3) / 1e3
        seen.add(shape)
        return run(model, inputs)

    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(gpurt.Model, "run", timed)
    return clock


def test_percentiles_and_throughput(clock):
    laps = itertools.chain([9] * 3, range(1, 102))

    def call():
        clock.now += next(laps)

    result = timing.measure(timing.Work(call), 0, lambda lap, _: [lap() for _ in range(101)])
    assert (result.median, result.percentile_90, result.percentile_99) == pytest.approx((51e3, 91e3, 100e3))
    assert result.calls_per_second == pytest.approx(101 / (101 * 102 / 2))
    assert result.unsupported_percentiles == [99]


def test_one_size(command, clock):
    report = json.loads(command("bench", *QUICK, "--shape", "x=8x4", "--json").out)
    expected = {"first_ms": 12, "median_ms": 4, "percentile_99_ms": 4, "calls_per_second": 250, "items_per_second": 2e3}
    assert {key: report[key] for key in expected} == pytest.approx(expected)
    assert report["too_few_calls_for"] == [90, 99]
    result = command("bench", *QUICK, "--shape", "x=8x4", "--seconds", "0.2")
    assert "90% within       4.000 ms\n99% within       4.000 ms  too few calls to tell: it needs 200" in result.out
    assert "250.0 calls/s" in result.out and "2000.0 items/s" in result.out
    assert result.err == ""


def test_a_sweep_gives_first_visits_and_goes_on_past_a_refusal(command, clock):
    two, three, four = json.loads(command("bench", *QUICK, "--shape", "x=5x2..4+1", "--json").out)["sweep"]
    assert (two["sizes"], four["inputs"]) == ({"w": 2}, {"x": [5, 4]})
    assert [each[key] for each in (two, four) for key in ("first_ms", "median_ms")] == pytest.approx([6, 2, 12, 4])
    assert "Reshape" in three["error"] and "median_ms" not in three

    result = command("bench", *QUICK, "--sweep", "n=2", "--sweep", "w=3,10")
    rows = [line.split() for line in result.out.splitlines()]
    assert ["2", "3", "refused"] in rows
    assert ["2", "10", "30.000", "10.000", "3.00", "-", "-", "5", "100.0", "200.0"] in rows
    assert (result.status, "Refused at n=2, w=3: " in result.out) == (0, True)


def points(declared, *shapes, named=()):
    specs = [Spec(name, np.dtype(np.float32), shape) for name, shape in declared.items()]
    return Sweep(shapes, named).points(specs, {})


@pytest.mark.parametrize(
    ("text", "sizes"),
    [("10..80", range(10, 81, 10)), ("2..4", [2, 3, 4]), ("1..8+3", [1, 4, 7]), ("9/1..5+4/9", [9, 1, 5])],
)
def test_the_sizes_of_a_sweep(text, sizes):
    assert [each.shapes["x"] for each in points({"x": None}, f"x=2x{text}")] == [(2, size) for size in sizes]


@pytest.mark.parametrize(
    ("size", "shapes", "named"),
    [
        ("length", ["ids=1x3/5"], []),
        ("length", ["ids=1x3/5", "mask=1x3/5"], []),
        ("length", ["ids=1x99"], ["length=3/5"]),
        ("?", ["ids=1x3/5", "mask=1x3/5"], []),
    ],
)
def test_inputs_move_together(size, shapes, named):
    found = points({"ids": (1, size), "mask": (1, size)}, *shapes, named=named)
    assert [each.shapes for each in found] == [{"ids": (1, n), "mask": (1, n)} for n in (3, 5)]


def test_a_profile_covers_every_combination():
    found = points({"x": ("n", 3, "w")}, "x=4/1x3x30/10/20")
    assert [tuple(each.sizes.values()) for each in found] == list(itertools.product((4, 1), (30, 10, 20)))
    assert profile_over(found) == {"x": gpurt.Profile((1, 3, 10), (4, 3, 10), (4, 3, 30))}


def test_a_plot_keeps_names_as_text(command):
    model = onnx.load("model.onnx")
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "$\\nope$ <b>\x1b"
    onnx.save(model, "model.onnx")
    result = command("bench", *QUICK, "--shape", "x=1/2x2/3/4", "--plot", "sweep.svg")
    assert (result.status, "\x1b" in result.out) == (0, False)
    texts = {each.text for each in ElementTree.parse("sweep.svg").iter("{http://www.w3.org/2000/svg}text")}
    assert texts >= {"$\\nope$ <b>\\x1b", "first visit", "refused", "n = 1", "n = 2"}
    command("bench", *QUICK, "--shape", "x=1x2/4", "--plot", "sweep.PNG")
    with open("sweep.PNG", "rb") as file:
        assert file.read(4) == b"\x89PNG"


def test_other_backends_and_kept_layers(command):
    report = json.loads(command("bench", *QUICK, "--shape", "x=1x2", "--backend", "onnxruntime", "--json").out)
    assert (report["backend"], report["rounds"]) == ("onnxruntime", timing.LEAST_ROUNDS)
    assert "no layer has that name" in command("bench", *QUICK, "--shape", "x=1x2", "--keep-fp32", "nope").err


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        ("--shape x=1x3/5", "No size of the sweep ran"),
        ("--shape x=1x8..2", "runs upwards"),
        ("--shape x=1x2..8+0", "steps of 1 or more"),
        ("--shape x=1x2..", "64..640+32"),
        ("--shape x=1x1..999999999999999999+1", "at most 1,000"),
        ("--shape x=1..100+1x1..100+1", "has 10,000"),
        ("--shape x=1x2 --sweep height=1/2", "['n', 'w']"),
        ("--shape x=1x2/4 --sweep w=6/8", "two different sweeps"),
        ("--sweep w=2/4", "--shape x=?x?"),
        ("-i x=x.npy --sweep w=2/4", "fixes it"),
        ("--shape x=1x2/4 --profile", "one size"),
        ("--shape x=1x2 --plot a.svg", "draws a sweep"),
        ("--shape x=1x2/4 --plot a.gif", ".svg or .png"),
        ("--shape x=1x2/4 --plot a.svg", 'pip install "gpurt[profile]"'),
        ("--shape x=1x2 --trace nowhere/a.json", "a folder that exists"),
        ("--shape x=1x2 --profile --backend onnxruntime", "another backend"),
        ("--shape x=1x2 --calibration table.json", "--precision int8"),
    ],
)
def test_refusals(command, monkeypatch, arguments, fragment):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    np.save("x.npy", np.zeros((1, 2), np.float32))
    result = command("bench", *QUICK, *arguments.split())
    assert (result.status, result.out) == (1, "")
    assert fragment in result.err


@pytest.mark.parametrize(
    ("declared", "result", "shape", "items"),
    [
        ((3, "h", "w"), ("found", 4), (3, 64, 48), 1),
        ((3, "h", "w"), (3, "h", "w"), (3, 64, 48), 1),
        (("h", "w", 3), (1, 1000), (64, 48, 3), 1),
        (("n", 3, "h", "w"), ("n", 1000), (3, 3, 64, 48), 3),
        ((3, 3, 64, 48), (3, 1000), (3, 3, 64, 48), 3),
        (("batch_size", 9), (), (5, 9), 5),
    ],
)
def test_only_a_batch_axis_counts_items(declared, result, shape, items):
    floats = np.dtype(np.float32)
    assert timing.count_items([Spec("x", floats, declared)], [Spec("y", floats, result)], {"x": shape}) == items


@pytest.mark.parametrize(("formula", "size"), [("past + length", 12), ("past+1", 10), ("2*(past - length)//4", 3)])
def test_a_size_follows_from_those_in_its_formula(formula, size):
    declared = {"ids": (1, "length"), "cache": (1, "past"), "mask": (1, formula)}
    assert points(declared, "ids=1x3", "cache=1x9")[0].shapes["mask"] == (1, size)


@pytest.mark.parametrize("formula", ["past + other", "past ** 2", "past // 0", "1 - past", "exit()", "past +"])
def test_any_other_formula_must_be_filled_in(formula):
    with pytest.raises(gpurt.Error, match="--shape mask=1x"):
        points({"cache": (1, "past"), "mask": (1, formula)}, "cache=1x9")


def test_a_long_profile_keeps_its_slowest_steps_in_sight(command):
    chain = " ".join(f"v{index + 1} = Tanh(v{index})" for index in range(60))
    save_model(f"(float[4] v0) => (float[4] v60) {{{chain}}}")
    text = command("bench", *QUICK, "--profile").out
    assert text.count("Tanh") < 2 * 15 + 2 and "45 more steps take" in text and "100.0%     60  Tanh" in text
    assert command("bench", *QUICK, "--profile", "--top", "0").out.count("\n") > 60
