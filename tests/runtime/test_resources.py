"""What a call may and may not cost, counted by the emulated driver."""

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.runtime.core import context
from tests import planning
from tests.backends import networks_cases as networks
from tests.comparison import assert_matches


def test_sizes_never_seen_compile_nothing_and_reuse_the_arena(layers, cuda, emulator):
    model = layers.load(cuda, shapes={"x0": gpurt.Profile((1, 1, 8), (1, 20, 8), (1, 50, 8))})
    before = (emulator.compiles, emulator.allocations, emulator.captures)
    for width in range(1, 51):
        model(*layers.inputs(n=1, w=width))
    assert (emulator.compiles, emulator.allocations, emulator.captures) == before


def test_a_size_outside_its_profile_runs(layers, device):
    model = layers.load(device, shapes={"x0": gpurt.Profile((2, 2, 8), (2, 4, 8), (2, 8, 8))})
    for sizes in ({"n": 1, "w": 1}, {"n": 3, "w": 90}):
        (x,) = layers.inputs(**sizes)
        assert_matches(model(x), layers.expected(x))


def test_the_sizes_remembered_are_bounded(layers, cuda, emulator, monkeypatch):
    monkeypatch.setattr(context, "MOST_BINDINGS", 3)
    model = layers.load(cuda)
    for width in (9, 8, 9, 8, 9, 7, 6, 5):
        model(*layers.inputs(n=1, w=width))
        emulator.finish()
    updates, (x,) = emulator.node_updates, layers.inputs(n=1, w=9)
    assert_matches(model(x), layers.expected(x))
    assert emulator.node_updates > updates


def test_works_again_after_running_out_of_memory(layers, cuda, emulator):
    model, (x,) = layers.load(cuda), layers.inputs(n=1, w=4)
    model(x), model(x)
    emulator.memory_limit = emulator.settled_bytes() + emulator.array_bytes + 100_000
    with pytest.raises(gpurt.Error, match="not enough free memory"):
        model(*layers.inputs(n=10, w=1000))
    assert_matches(model(x), layers.expected(x))


@pytest.mark.parametrize(
    ("build", "sizes"),
    [
        (networks.classifier, [{"n": 1, "h": 40, "w": 9}, {"n": 3, "h": 12, "w": 30}]),
        (networks.detector, [{"n": 1, "h": 40, "w": 8}, {"n": 3, "h": 4, "w": 28}]),
        (networks.recognizer, [{"n": 5, "w": 4}, {"n": 1, "w": 41}]),
        (networks.text_encoder, [{"n": 1, "s": 64}, {"n": 6, "s": 2}]),
    ],
)
def test_whole_models_are_right_with_buffers_shared_in_the_arena(build, sizes, subject, cuda):
    """The case table gives each buffer its own memory, to catch overruns."""
    network = subject(build)
    model = network.load(cuda)
    for seed, each in enumerate(sizes * 2):
        inputs = network.inputs(seed, **each)
        assert_matches(model(*inputs), network.expected(*inputs))


def test_a_chain_needs_room_for_only_two_tensors(subject, cuda):
    def build(g):
        x = g.input("n", 64)
        for _ in range(6):
            x = g.MatMul(x, g.weight(64, 64))
        return x

    model = subject(build).load(cuda)
    assert planning.memory(model._plan, {"x0": (10, 64)}) == planning.MemoryUse(2 * 10 * 64 * 4, 2 * 10 * 64 * 4)


def test_explain_names_each_fallback_and_its_reason(subject, cuda):
    text = subject(lambda g: g.Neg(g.Hardmax(g.Relu(g.input("n"))))).load(cuda, precision="fp16").explain()
    assert "Precision: fp16" in text
    assert "1 x Relu" in text
    assert "NumPy runs Hardmax node 'Hardmax_v1' on the host, because it has no kernel." in text


def test_the_cpu_says_which_precision_it_really_uses(layers):
    model = layers.load("cpu", precision="fp16")
    assert model.precision == "fp32"
    assert "fp32 (fp16 was asked for" in model.explain()


def test_fp16_is_really_used(layers, cuda):
    (x,) = layers.inputs(n=4, w=9)
    error = np.abs(layers.load(cuda, precision="fp16")(x) - layers.expected(x)).max()
    assert 1e-5 < error < 5e-3


def test_layers_kept_in_fp32_do_not_overflow(subject, cuda):
    def build(g):
        large = g.MatMul(g.input("n", 8), g.weight(8, 8))
        return g.MatMul(g.Tanh(large), g.weight(8, 8)), large

    model = subject(build)
    x = model.inputs(n=3)[0] * 1e6
    first = onnx.load(model.path).graph.node[0].name
    assert not np.isfinite(model.load(cuda, precision="fp16")(x)[1]).all()
    np.testing.assert_allclose(
        model.load(cuda, precision="fp16", keep_fp32=[first])(x)[0], model.expected(x), atol=1e-2
    )
    with pytest.raises(gpurt.Error, match=f"The nearest is '{first}'"):
        model.load(cuda, keep_fp32=[first + "x"])
    with pytest.raises(gpurt.Error, match="as a list"):
        model.load(cuda, keep_fp32=first)
