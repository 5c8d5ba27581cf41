"""State that passes from call to call, against ONNX Runtime with the state fed back by hand."""

import pickle

import numpy as np
import pytest

import gpurt
from gpurt.build import cache
from gpurt.plan import report
from tests.cases.builder import Builder
from tests.comparison import assert_matches, reference_session
from tests.runtime import decoders
from tests.runtime.decoders import Reference, llama_feeds, whisper_feeds

PROMPT = np.random.default_rng(0).integers(0, decoders.VOCABULARY, (2, 10))
KINDS = {"llama": (decoders.llama, llama_feeds), "whisper": (decoders.whisper, whisper_feeds)}


def generate(call, feeds_for, count, tokens=PROMPT, start=0):
    chosen = []
    for _ in range(count):
        logits = call(feeds_for(tokens, start))
        start, tokens = start + tokens.shape[1], logits[:, -1:].argmax(-1)
        chosen.append(tokens)
    return np.hstack(chosen), logits


def logits_of(session):
    return lambda feeds: session.run(feeds)["logits"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_decoder_generates_onnx_runtimes_tokens(kind, device):
    build, feeds_for = KINDS[kind]
    session, reference = gpurt.load(build(), device, state="auto").session(capacity=41), Reference(build(), 2)
    expected, logits = generate(reference, feeds_for, 32)
    assert len(np.unique(expected)) > 5
    found = generate(logits_of(session), feeds_for, 32)
    np.testing.assert_array_equal(found[0], expected)
    assert_matches(found[1], logits)
    assert session.length == 41 and session.state().keys() == reference.state.keys()
    for name, array in session.state().items():
        assert_matches(array, reference.state[name])


@pytest.mark.parametrize(("kind", "uploads"), [("llama", 3), ("whisper", 1)])
def test_a_token_is_one_graph_launch_and_moves_no_cache(kind, uploads, emulator, cuda):
    build, feeds_for = KINDS[kind]
    model = gpurt.load(build(), cuda, state="auto")
    session = model.session(capacity=1 << 14)
    generate(logits_of(session), feeds_for, 2)
    names = ("graph_replays", "copies", "compiles", "allocations")
    before = [getattr(emulator, name) for name in names]
    generate(logits_of(session), feeds_for, 3, PROMPT[:, :1], session.length)
    counts = [getattr(emulator, name) - x for name, x in zip(names, before, strict=True)]
    assert counts == [3, 3 * (uploads + 1), 0, 0]
    (segment,) = model._plan.steps
    assert not report.fallbacks(model._plan)
    before = emulator.node_updates, emulator.kernels_run
    generate(logits_of(session), feeds_for, 1, PROMPT[:, :1], session.length)
    usual = sum(not launch.is_alternative for launch in segment.launches)
    assert emulator.node_updates - before[0] < usual / 2 and emulator.kernels_run - before[1] == usual
    (store,) = (tensor.buffer for tensor in segment.inputs.values() if tensor.rank == 5)
    assert {x.label for x in segment.launches if store in [t.buffer for t in x.tensors]} == {"CachedAttention"}
    assert model.release_memory() < 1 << 20  # The cache, of 16 MB, takes no room in the arena.


def test_a_cache_that_is_read_in_half_precision_is_held_in_it(cuda):
    model = gpurt.load(decoders.llama(1), cuda, "fp16", state="auto")
    assert "State, held in float16: 2 appended in place" in model.explain()
    session, reference = model.session(), Reference(decoders.llama(1), 2)
    for start, count in [(0, 130), (130, 1), (131, 3)]:  # Past one block's keys.
        feeds = llama_feeds(np.resize(PROMPT, (2, count)), start)
        assert_matches(session(**feeds)[:, -1], reference(feeds)[:, -1], "fp16")
    assert session.state()["past_key_values.0.key"].dtype == np.float32


def test_a_call_that_fails_leaves_the_state_as_it_was(device):
    session = gpurt.load(decoders.llama(), device, state="auto").session(capacity=12)
    reference, token = Reference(decoders.llama(), 2), PROMPT[:, :1]
    for call in (session.run, reference):
        call(llama_feeds(PROMPT, 0))
    before = session.state()
    faults = {
        "cache is full: it holds 10 of 12, and this call would make that 13": llama_feeds(PROMPT[:, :3], 10),
        r"needs size 1 along axis 0 of the state .*past_key_values.0.key.* holds 2": llama_feeds(token[:1], 10),
        "out of range": llama_feeds(token + 1000, 10),
        "No input is named 'past_key_values.0.key'": llama_feeds(token, 10) | before,
    }
    for message, feeds in faults.items():
        with pytest.raises(gpurt.Error, match=message):
            session.run(feeds)
        assert session.length == 10
        np.testing.assert_equal(session.state(), before)
    assert_matches(session(**llama_feeds(token, 10)), reference(llama_feeds(token, 10)))


@pytest.mark.parametrize("kind", KINDS)
def test_sessions_are_independent_and_can_be_copied_and_reset(kind, device):
    build, feeds_for = KINDS[kind]
    model, reference, token = gpurt.load(build(), device, state="auto"), Reference(build(), 2), PROMPT[:, :1]
    first = model.session(capacity=11)
    first.run(feeds_for(PROMPT, 0))
    opening, second = reference(feeds_for(PROMPT, 0)), model.session(first.state(), capacity=20)
    first.run(feeds_for(token + 1, 10))
    assert_matches(second(**feeds_for(token, 10)), reference(feeds_for(token, 10)))
    first.reset()
    assert first.length == 0
    assert_matches(first(**feeds_for(PROMPT[:1], 0)), opening[:1])


def test_arrays_on_the_gpu_stay_there(cuda, cupy):
    session, reference = gpurt.load(decoders.whisper(), cuda, state="auto").session(), Reference(decoders.whisper(), 2)
    feeds = whisper_feeds(PROMPT, 0)
    session(PROMPT, gpurt.asarray(feeds["encoder_hidden_states"], cuda))
    reference(feeds)
    logits = session(gpurt.asarray(PROMPT[:, :1], cuda))  # Only the first call reads what the encoder gave.
    assert isinstance(logits, cupy.ndarray)
    assert_matches(gpurt.to_numpy(logits), reference(whisper_feeds(PROMPT[:, :1], 10)))


def test_a_decoder_in_a_file_of_its_own_starts_from_given_state():
    model, reference = gpurt.load(decoders.whisper(merged=False), "cpu", state="auto"), Reference(decoders.whisper(), 2)
    with pytest.raises(gpurt.Error, match=r"No output feeds the state .*encoder.key.* Give it there"):
        model.session()
    reference(whisper_feeds(PROMPT, 0))
    session, feeds = model.session(reference.state), whisper_feeds(PROMPT[:, :1], 10)
    assert_matches(session(**feeds), reference(feeds))


def test_a_merged_decoder_holds_its_weights_once_from_the_cache_too(emulator, cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("GPURT_GRAPH_CACHE", "1")
    monkeypatch.setattr(cache, "LEAST_BYTES", 0)
    (path := tmp_path / "merged.onnx").write_bytes(decoders.whisper().SerializeToString())
    for _ in ("cold", "warm"):
        model = gpurt.load(path, cuda, state="auto")
        later, first = ({each.uploaded[1]: each.nbytes for each in built.weights.values()} for built in model._builds)
        assert sum((later | first).values()) < 1.1 * path.stat().st_size < sum([*later.values(), *first.values()])
        feeds = whisper_feeds(PROMPT, 0)
        assert_matches(model.session()(**feeds), Reference(decoders.whisper(), 2)(feeds))


def recurrence():
    """Its state keeps its size, as Silero's does, but for a history that grows up to a limit."""
    g = Builder()
    x, state, history = g.input("n", 8), g.input(2, "batch", 8), g.input("n", "seen", 8)
    new = g.Tanh(g.Add(g.MatMul(state, g.weight(8, 8)), x))
    kept = g.Slice(g.Concat(history, g.Unsqueeze(x, [1]), axis=1), [-3], [1 << 40], [1])
    model = g.model([g.Add(g.ReduceSum(new, [0], keepdims=0), g.ReduceSum(kept, [1], keepdims=0)), new, kept])
    return g, model, {"x1": new, "x2": kept}


def test_state_that_is_replaced_at_each_call(device):
    g, model, pairs = recurrence()
    session, reference = gpurt.load(model, device, state=pairs).session(), reference_session(model.SerializeToString())
    state = {"x1": np.zeros((2, 3, 8), np.float32), "x2": np.zeros((3, 0, 8), np.float32)}
    for seed in range(6):
        x = g.feeds({"n": 3, "batch": 3, "seen": 0}, seed)["x0"]
        expected, state["x1"], state["x2"] = reference.run(None, {"x0": x, **state})
        assert_matches(session(x), expected)
    assert_matches(session.state()["x2"], state["x2"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": "auto"}, "found no output that is named after an input"),
        ({"state": {"x9": None}}, "names the input 'x9'"),
        ({"state": {"x1": "y"}}, "names the output 'y'"),
        ({"state": ["x1"]}, "Expected `state` as"),
        ({"state": "auto", "backend": "onnxruntime"}, 'needs backend="native"'),
        ({"state": {"x0": recurrence()[2]["x1"]}}, "cannot feed the input"),
    ],
)
def test_state_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(gpurt.Error, match=message):
        gpurt.load(recurrence()[1], "cpu", **options)


def test_a_cache_of_the_wrong_shape_is_refused():
    model, good = gpurt.load(decoders.llama(1), "cpu", state="auto"), np.zeros((1, 2, 5, 16), np.float32)
    key, value = "past_key_values.0.key", "past_key_values.0.value"
    faults = [
        ({key: good[:, :1], value: good}, 9, "Expected size 2 along axis 1"),
        ({key: good[0], value: good}, 9, "Expected rank 4"),
        ({key: good}, 9, "caches of one length"),
        ({key: good, value: good}, 4, "holds 5, but `capacity` is 4"),
        ({"logits": good}, 9, "is not state"),
        (None, 0, "Expected `capacity`"),
    ]
    for initial, capacity, message in faults:
        with pytest.raises(gpurt.Error, match=message):
            model.session(initial, capacity=capacity)


def test_a_model_with_state_runs_only_in_a_session():
    model = gpurt.load(decoders.llama(1), "cpu", state="auto")
    assert [spec.name for spec in (*model.inputs, *model.outputs)] == [*llama_feeds(PROMPT, 0), "logits"]
    with pytest.raises(gpurt.Error, match=r"Call model.session\(\)"):
        model(**llama_feeds(PROMPT, 0))
    with pytest.raises(gpurt.Error, match="cannot be pickled"):
        pickle.dumps(model)
    with pytest.raises(gpurt.Error, match="has no state"):
        gpurt.load(decoders.llama(1), "cpu").session()


def test_a_cache_with_no_attention_grows_across_a_host_step(device):
    g = Builder()
    x, history = g.input("t", 3, 3), g.input("seen", 3)
    grown = g.Concat(
        history, g.Add(g.ReduceSum(g.Relu(x), [1], keepdims=0), g.Det(g.ReduceSum(x, [0], keepdims=0))), axis=0
    )
    model = g.model([g.Sub(g.ReduceSum(grown, [0]), g.ReduceSum(history, [0])), grown])
    loaded, reference = gpurt.load(model, device, state={history: grown}), reference_session(model.SerializeToString())
    assert "1 appended in place" in loaded.explain()
    session, kept = loaded.session(), np.zeros((0, 3), np.float32)
    for count in (2, 1, 3):
        feeds = g.feeds({"t": count, "seen": 0}) | {history: kept}
        expected, kept = reference.run(None, feeds)
        assert_matches(session(feeds[x]), expected)
    assert_matches(session.state()[history], kept)


def test_caches_that_grow_alike_share_a_length_whatever_their_names():
    explained = gpurt.load(decoders.llama(names_lengths_alike=False), "cpu", state="auto").explain()
    assert "2 x CachedAttention" in explained
