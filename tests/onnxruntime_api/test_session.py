"""Sessions, against ONNX Runtime's own."""

import json
import pickle
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import gpurt
import gpurt.onnxruntime as ort
from tests.onnxruntime_api.subjects import assert_same, both, feed, heads, parsed, providers_for

ENDLESS = """endless (int64 turns) => (float y) {
    start = Constant<value_float = 0.0>()
    y = Loop(turns, , start) <body = turn (int64 i, bool go, float x) => (bool more, float next) {
        more = Identity(go)
        next = Cos(x)
    }>
}"""


@pytest.fixture(scope="module")
def sessions():
    return both(heads())


def described(arguments):
    return [(each.name, each.type, each.shape, str(each)) for each in arguments]


def test_it_describes_the_model_as_onnx_runtime_does(sessions):
    ours, theirs = sessions
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert described(getattr(ours, method)()) == described(getattr(theirs, method)())
    for name in (name for name in dir(theirs.get_modelmeta()) if name[0] != "_"):
        assert getattr(ours.get_modelmeta(), name) == getattr(theirs.get_modelmeta(), name)
    assert (ours.get_providers(), ours.get_provider_options()) == (
        theirs.get_providers(),
        theirs.get_provider_options(),
    )


@pytest.mark.parametrize("names", [None, [], ["scaled", "y"], ("z",), ["y", "y"]])
def test_outputs_come_in_the_order_asked_for(device, names):
    ours, theirs = both(heads(), device)
    assert_same(ours.run(names, feed()), theirs.run(names, feed()))


def test_an_output_that_is_not_asked_for_is_not_computed(device):
    ours, theirs = both(heads(), device)
    assert_same(ours.run(["y"], feed(rows=np.array([99]))), theirs.run(["y"], feed()))
    with pytest.raises(ort.InvalidArgument):
        ours.run(["z"], feed(rows=np.array([99])))


def test_a_choice_of_outputs_shares_the_weights_on_the_gpu(cuda):
    weight = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    model = parsed(
        "g (float[1, 512] x) => (float[1, 512] y, float[1, 512] z) { y = MatMul(x, w) z = Cos(x) }", w=weight
    )
    session = ort.InferenceSession(model.SerializeToString(), providers=providers_for(cuda))
    weights = session._variants.whole.model._executor.loaded.addresses.values()
    (y,) = session.run(["y"], {"x": np.eye(1, 512, dtype=np.float32)})
    np.testing.assert_allclose(y[0], weight[0], rtol=1e-5)
    pruned = session._variants.model_for(frozenset(["y"]), frozenset())
    assert len(pruned.outputs) == 1 and set() < set(pruned._executor.loaded.addresses.values()) <= set(weights)


def test_an_override_lasts_for_one_call_even_if_the_file_is_gone(device, tmp_path):
    (path := tmp_path / "模型.onnx").write_bytes(heads())
    ours, theirs = both(path, device)
    path.unlink()
    for changes in ({"bias": np.full(8, 5, np.float32)}, {}, {"bias": np.zeros(8, np.float32)}):
        assert_same(ours.run(["y"], feed(**changes)), theirs.run(["y"], feed(**changes)))


@pytest.mark.parametrize(
    "changes",
    [{"x": [[1] * 8] * 3}, {"rows": []}, {"x": np.ones((8, 3), np.float32).T}, {"gain": np.ones(1, np.float32)}],
)
def test_it_takes_what_onnx_runtime_takes(sessions, changes):
    assert_same(*(session.run(None, feed(**changes)) for session in sessions))


@pytest.mark.parametrize(
    ("names", "inputs"),
    [
        (None, {"x": feed()["x"]}),
        (None, feed(other=np.ones(1))),
        (None, feed(x=np.ones(8, np.float32))),
        (None, feed(x=np.ones((3, 7), np.float32))),
        (None, feed(x=np.ones((3, 8)))),
        (None, feed(x=np.ones((3, 8), np.complex64))),
        (None, feed(x=np.full((3, 8), "a"))),
        (None, feed(x=None)),
        (None, feed(x="text")),
        (None, feed(x=[[1], [1, 2]])),
        (None, feed(gain=2.0)),
        (None, feed(rows=np.array([0], np.int32))),
        (None, feed(rows=np.array([3]))),
        (None, feed(bias=np.ones(7, np.float32))),
        (["other"], feed()),
        ("y", feed()),
    ],
)
def test_a_bad_feed_raises_onnx_runtimes_class_and_the_session_goes_on(sessions, names, inputs):
    ours, theirs = sessions
    with pytest.raises(Exception) as expected:
        theirs.run(names, inputs)
    with pytest.raises(expected.type) as found:
        ours.run(names, inputs)
    assert isinstance(found.value, gpurt.Error)
    assert found.type.__name__ == expected.type.__name__
    assert str(pickle.loads(pickle.dumps(found.value))) == str(found.value)
    assert_same(ours.run(None, feed()), theirs.run(None, feed()))


def test_a_size_that_only_an_op_needs_fails_as_that_op():
    model = parsed("g (float[n] x) => (float[k] y) <int64[1] s = {3}> { y = Reshape(x, s) }").SerializeToString()
    for session in both(model):
        with pytest.raises(onnxruntime.capi.onnxruntime_pybind11_state.Fail):
            session.run(None, {"x": np.ones(2, np.float32)})


@pytest.mark.parametrize(
    "model",
    [
        "no such file.onnx",
        b"",
        b"not a model",
        heads()[:200],
        7,
        parsed("g (float x) => (float y) { y = Unheard(x) }").SerializeToString(),
    ],
    ids=["missing", "empty", "junk", "cut", "number", "unknown op"],
)
def test_a_bad_model_raises_onnx_runtimes_class(model):
    with pytest.raises(Exception) as expected:
        onnxruntime.InferenceSession(model)
    with pytest.raises(expected.type) as found:
        ort.InferenceSession(model, providers=providers_for("cpu"))
    assert isinstance(found.value, gpurt.Error)


def test_strings_sequences_and_optionals():
    model = parsed("""g (string[n] words, seq(float[?]) parts, optional(float[2]) maybe)
                        => (string[n] same, float[?] joined, seq(float[?]) again, bool given) {
        same = Identity(words)
        joined = ConcatFromSequence<axis = 0>(parts)
        again = SequenceInsert(parts, joined)
        given = OptionalHasElement(maybe)
    }""")
    ours, theirs = both(model.SerializeToString())
    assert described(ours.get_inputs() + ours.get_outputs()) == described(theirs.get_inputs() + theirs.get_outputs())
    inputs = {"words": np.array(["a", "猫"]), "parts": [np.ones(2, np.float32), np.zeros(1, np.float32)]}
    for each in (inputs, inputs | {"maybe": np.ones(2, np.float32), "words": ["b"]}):
        assert_same(ours.run(None, each), theirs.run(None, each))


def test_options_that_change_the_model_are_honoured():
    weight = np.eye(8, dtype=np.float32)
    values = {library: library.OrtValue.ortvalue_from_numpy(weight) for library in (ort, onnxruntime)}

    def prepare(library, options):
        options.add_free_dimension_override_by_name("n", 3)
        options.add_initializer("weight", values[library])

    ours, theirs = both(heads(), prepare=prepare)
    assert described(ours.get_inputs() + ours.get_outputs()) == described(theirs.get_inputs() + theirs.get_outputs())
    assert_same(ours.run(None, feed()), theirs.run(None, feed()))
    with pytest.raises(ort.InvalidArgument):
        ours.run(None, feed(x=np.ones((4, 8), np.float32)))


@pytest.mark.parametrize("way", ["folder", "files", "values"])
def test_bytes_whose_weights_are_elsewhere(sessions, tmp_path, way):
    model = onnx.load_from_string(heads())
    weight = onnx.numpy_helper.to_array(model.graph.initializer[0])
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data", size_threshold=200)
    options, data = ort.SessionOptions(), (tmp_path / "data").read_bytes()
    if way == "folder":
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    elif way == "files":
        options.add_external_initializers_from_files_in_memory(["data"], [data], [len(data)])
    else:
        options.add_external_initializers(["weight"], [ort.OrtValue.ortvalue_from_numpy(weight)])
    session = ort.InferenceSession((tmp_path / "model.onnx").read_bytes(), options, providers_for("cpu"))
    assert_same(session.run(None, feed()), sessions[1].run(None, feed()))


def test_every_option_has_onnx_runtimes_default():
    for kind in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(ort, kind)(), getattr(onnxruntime, kind)()
        for name in (name for name in dir(theirs) if name[0] != "_" and not callable(getattr(theirs, name))):
            assert getattr(ours, name) == getattr(value := getattr(theirs, name), "value", value), name


def test_the_files_that_options_ask_for_are_written(sessions, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = ort.InferenceSession(heads(), options, providers_for("cpu"))
    expected = session.run(None, feed())
    saved = onnxruntime.InferenceSession(options.optimized_model_filepath)
    assert_same(saved.run(None, feed()), expected)
    assert saved.get_modelmeta().custom_metadata_map == sessions[1].get_modelmeta().custom_metadata_map
    events = json.loads(Path(session.end_profiling()).read_text())
    assert {"Gather", "Mul"} <= {event["args"].get("op_name") for event in events}
    assert [event["name"] for event in events if event["cat"] == "Session"] == ["model_run"]


def test_run_async_reports_results_and_failures(sessions):
    ours, theirs = sessions
    heard = queue.Queue()
    ours.run_async(["y"], feed(), lambda *arguments: heard.put(arguments), "first")
    outputs, *rest = heard.get(timeout=60)
    assert_same(outputs, theirs.run(["y"], feed()))
    assert rest == ["first", ""]
    ours.run_async(None, feed(x=np.ones(8, np.float32)), lambda *arguments: heard.put(arguments), "second")
    outputs, tag, problem = heard.get(timeout=60)
    assert (outputs, tag) == ([], "second") and "rank" in problem


def test_terminate_ends_a_call_under_way():
    session = ort.InferenceSession(parsed(ENDLESS).SerializeToString(), providers=providers_for("cpu"))
    options = ort.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(ort.Fail, match="terminate"):
        session.run(None, {"turns": np.array(2**62)}, options)
    options.terminate = False
    assert session.run(None, {"turns": np.array(1)}, options) == [1]


def test_threads_that_ask_for_different_outputs_get_their_own():
    ours, theirs = both(heads())
    calls = [([name], feed(x=np.full((3, 8), tag, np.float32))) for tag in range(20) for name in ("y", "z", "scaled")]
    with ThreadPoolExecutor(4) as pool:
        for call, found in zip(calls, pool.map(lambda call: ours.run(*call), calls), strict=True):
            assert_same(found, theirs.run(*call))


def test_a_seed_makes_random_ops_repeat(monkeypatch):
    monkeypatch.setattr("gpurt.numpy_ops.movement.randomness._shared", [])
    model = parsed("g () => (float[4] y) { y = RandomNormal<shape = [4]>() }").SerializeToString()
    draws = []
    for _ in range(2):
        ort.set_seed(3)
        session = ort.InferenceSession(model, providers=providers_for("cpu"))
        draws.append([session.run(None, {})[0].tolist() for _ in range(2)])
    assert draws[0] == draws[1] and draws[0][0] != draws[0][1]
