"""A call at any size is one launch of a graph that was recorded at load."""

import re
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import gpurt
from gpurt.device import driver
from gpurt.graph.dims import Symbol
from gpurt.kernels_cuda.launch import launcher
from gpurt.plan import outlines
from gpurt.runtime import recordings
from gpurt.runtime.binding import Binder
from gpurt.runtime.binding_table import BindingTable
from tests.backends import networks_cases as networks
from tests.comparison import assert_matches
from tests.emulator import SMALL, await_own_graphs

COUNTED = ("graph_replays", "launches", "captures", "compiles")


def counts(emulator, names=COUNTED):
    return np.array([getattr(emulator, name) for name in names])


@pytest.mark.parametrize(
    ("build", "sizes"),
    [
        (networks.recognizer, [{"n": 1 + w % 3, "w": w} for w in range(2, 52)]),
        (networks.detector, [{"n": 1, "h": 4 * h, "w": 4 * w} for h in range(1, 6) for w in range(1, 11)]),
        (networks.text_encoder, [{"n": 1 + s % 4, "s": s} for s in range(1, 51)]),
    ],
)
def test_fifty_sizes_never_seen_each_take_one_graph_launch(build, sizes, subject, emulator):
    network = subject(build)
    model = network.load("cuda", precision="fp16")
    for seed in np.random.default_rng(0).permutation(len(sizes)):
        inputs, before, copies = network.inputs(seed, **sizes[seed]), counts(emulator), emulator.copies
        result = model(*inputs)
        assert list(counts(emulator) - before) == [1, 0, 0, 0]
        assert emulator.copies - copies == 2
        assert_matches(result, network.expected(*inputs), "fp16")


def deep_products(g):
    """With few rows each product is split over a cluster, and with many it is not."""
    return g.Softmax(g.MatMul(g.Tanh(g.MatMul(g.input("n", 1024), g.weight(1024, 32))), g.weight(32, 8)))


@pytest.mark.parametrize("has_classes", [True, False])
def test_sizes_that_take_other_kernels_agree_with_plain_launches(subject, cuda, emulated, monkeypatch, has_classes):
    """With no classes, every size takes the graph that has all the nodes, and some of those idle."""
    if not has_classes:
        monkeypatch.setattr(outlines, "_CLASS_COUNTS", ())
    network, device = subject(deep_products), f"cuda:{SMALL}" if emulated else cuda
    model = network.load(device, precision="fp16")
    monkeypatch.setenv("GPURT_CUDA_GRAPHS", "0")
    plain = network.load(device, precision="fp16")
    for seed, rows in enumerate((3, 700, 0, 1, 130, 700, 3)):
        (x,) = network.inputs(seed, n=rows)
        np.testing.assert_array_equal(result := model(x), plain(x))
        assert_matches(result, network.expected(x), "fp16")


def test_a_class_of_sizes_has_no_nodes_for_the_kernels_of_others(subject, emulator):
    model = subject(deep_products).load("cuda", precision="fp16")
    (binder,) = model._executor.loaded.binders.values()
    assert set(binder.idle_kernels) > {0}
    for rows in (1, 10**6):
        runs = binder.runs(binder.numbers(dict.fromkeys(binder.symbols, rows)))
        assert any(all(any(runs[i] for i in node) for node in each.nodes) for each in binder.outlines)


def test_a_node_that_stays_idle_is_not_updated_again(subject, emulator, monkeypatch):
    monkeypatch.setattr(outlines, "_CLASS_COUNTS", ())  # So every size takes the graph that has all the nodes.
    network = subject(
        lambda g: g.TopK(g.Softmax(g.input("n")), [3], outputs=2)[0]
    )  # Long and short rows idle different nodes.
    model, spared = network.load("cuda"), []
    for rows in (20_000, 19_999, 30, 29, 20_000):
        (x,), before = network.inputs(rows, n=rows), counts(emulator, ("kernels_run", "node_updates"))
        assert_matches(model(x), network.expected(x))
        nodes, updates = counts(emulator, ("kernels_run", "node_updates")) - before
        spared.append(nodes - updates)
    assert spared == [0, 1, 0, 1, 0]


def test_an_argument_is_exact_up_to_the_largest_word_and_refused_beyond(subject, emulator):
    model = subject(lambda g: g.Relu(g.input("n"))).load("cuda")
    (segment,) = model._plan.segments
    (launch,), size = segment.launches, Symbol("size")
    launch = replace(launch, arguments=(3 * size.dim, 6 * size.dim))
    binder = Binder(replace(segment, launches=[launch]), {})
    table = BindingTable(binder, model._executor._idle[0].arena, {}, separates_buffers=False)

    def arguments(value):
        sizes = dict.fromkeys(binder.symbols, 0) | {size: value}
        with model._gpu.activate():
            return table.bind(list(sizes.values()), (0,), sizes.copy).distinct[binder.argument_slots].tolist()

    largest = (2**63 - 1) // 6
    assert arguments(largest) == [3 * largest, 6 * largest]
    for beyond in (largest + 1, 2**63):
        with pytest.raises(gpurt.Error, match="64 bits"):
            arguments(beyond)


def test_calls_that_are_queued_keep_their_own_sizes(layers, cupy):
    model, inputs = layers.load("cuda"), [layers.inputs(n=2, w=width)[0] for width in (9, 3, 5, 9)]
    results = [model(cupy.asarray(x)) for x in inputs]
    for x, result in zip(inputs, results, strict=True):
        assert_matches(gpurt.to_numpy(result), layers.expected(x))


def test_a_growing_arena_records_nothing(layers, emulator):
    model = layers.load("cuda")
    before, allocations = emulator.captures, emulator.allocations
    for width in (1, 30, 900, 1):
        (x,) = layers.inputs(n=1, w=width)
        assert_matches(model(x), layers.expected(x))
    assert emulator.allocations - allocations >= 3
    assert emulator.captures == before


def test_one_size_again_and_again_is_updated_once(layers, emulator):
    model, (x,) = layers.load("cuda"), layers.inputs(n=2, w=5)
    before = counts(emulator, ("node_updates", "captures"))
    for _ in range(6):
        model(x)
    emulator.finish()
    assert list(counts(emulator, ("node_updates", "captures")) - before) == [3, 0]


def test_sizes_that_take_turns_earn_their_own_graphs_on_another_thread(layers, emulator, monkeypatch):
    model, threads, record = layers.load("cuda"), [], recordings.Recorder.record
    monkeypatch.setattr(
        recordings.Recorder, "record", lambda *given: threads.append(threading.current_thread()) or record(*given)
    )
    for width in (7, 5) * recordings.CALLS_FOR_OWN_GRAPH:
        model(*layers.inputs(n=2, w=width))
    await_own_graphs()
    assert len(threads) == 2 and threading.current_thread() not in threads
    before = counts(emulator, ("graph_replays", "node_updates"))
    for seed, width in enumerate((7, 5, 7), 1):
        (x,) = layers.inputs(seed, n=2, w=width)
        assert_matches(model(x), layers.expected(x))
    assert list(counts(emulator, ("graph_replays", "node_updates")) - before) == [3, 0]


def test_a_failed_update_leaves_no_graph_half_at_one_size(layers, emulator, monkeypatch):
    model, (x,), (other,) = layers.load("cuda"), layers.inputs(n=2, w=9), layers.inputs(n=1, w=2)
    model(x * 2)
    update = recordings.UpdatableGraph.update

    def interrupted(graph, nodes, launches):
        update(graph, nodes, launches[:1])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(recordings.UpdatableGraph, "update", interrupted)
        model(other)
    assert_matches(model(x), layers.expected(x))


def test_no_stream_is_captured_so_other_threads_may_synchronise_the_device(layers, cuda, monkeypatch):
    layers.load(cuda)
    monkeypatch.delattr(driver.api, "cuStreamBeginCapture")
    model = layers.load(cuda)
    for seed, width in enumerate((7, 5) * 5):
        (x,) = layers.inputs(seed, n=2, w=width)
        assert_matches(model(x), layers.expected(x))
        await_own_graphs()


def test_every_cluster_size_is_one_that_the_runtime_is_told():
    code = "".join(path.read_text() for path in Path(launcher.__file__).parents[1].rglob("*.cu*"))
    assert set(re.findall(r"__cluster_dims__\((.*?)\)", code)) == {"Config::cluster_blocks, 1, 1"}
