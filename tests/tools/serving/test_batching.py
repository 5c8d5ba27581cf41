"""The queue, padding, and running a batch."""

import asyncio
import pickle

import numpy as np
import pytest

import gpurt
from gpurt.tools.serving.batcher import Batcher
from gpurt.tools.serving.runner import Recipe, Runner
from tests.tools.serving.models import ENCODER, assert_same, encoder_inputs, reference, runner_for, save

BOTH = {"pad": ["ids", "mask"], "buckets": [4, 16]}
IMAGE = """(float[n, 1, h, w] x) => (float[n, 1, a, b] y) {
    y = MaxPool<kernel_shape = [1, 2], strides = [1, 2]>(x) }"""


def batches_of(requests, max_delay=0.0):
    """Each request is a key and a count of rows. The first is running by the time that the others come."""
    batches = []

    async def run(batch):
        batches.append([int(inputs["x"][0]) for inputs in batch])
        return batch

    async def main():
        batcher = Batcher(run, 1, 4, max_delay)
        sent = [({"x": np.full(rows, index)}, key) for index, (key, rows) in enumerate(requests)]
        replies = await asyncio.wait_for(asyncio.gather(*(batcher.submit(*each) for each in sent)), 60)
        assert all(reply is inputs for reply, (inputs, _) in zip(replies, sent, strict=True))

    asyncio.run(main())
    return batches


def test_requests_of_one_size_gather_while_replicas_are_busy():
    requests = [(None, 1), ("a", 1), ("b", 1), (None, 1), ("a", 2), (None, 1), ("b", 1), ("a", 2), ("a", 9), ("a", 1)]
    assert batches_of(requests) == [[0], [1, 4], [2, 6], [3], [5], [7], [8], [9]]


def test_only_a_batch_with_room_waits():
    assert batches_of([("a", 1), (None, 1), ("a", 3)], max_delay=3600) == [[1], [0, 2]]
    assert batches_of([("a", 1)], max_delay=0.01) == [[0]]


def test_the_queue_outlives_a_failed_batch_and_a_cancelled_request():
    async def run(batch):
        if batch[0]["x"] == 0:
            raise OSError("lost")
        return batch

    async def main():
        batcher = Batcher(run, 1, 4, 0)
        tasks = [asyncio.create_task(batcher.submit({"x": index}, None)) for index in range(3)]
        await asyncio.sleep(0)
        tasks[1].cancel()
        return await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 60)

    failed, cancelled, answered = asyncio.run(main())
    assert (type(failed), type(cancelled), answered) == (OSError, asyncio.CancelledError, {"x": 2})


def test_padded_requests_run_as_one_batch_and_are_trimmed(tmp_path, monkeypatch):
    runner, recipe = runner_for(path := save(tmp_path, ENCODER), **BOTH)
    keys = [recipe.batch_key(encoder_inputs(0, length))[0] for length in (0, 1, 4, 5, 16, 17)]
    assert keys == [(0,), (4,), (4,), (16,), (16,), (17,)]
    runner, shapes, run = Runner(runner.model, pickle.loads(pickle.dumps(recipe))), [], runner.model.run
    assert runner.padding_warning() is None
    monkeypatch.setattr(runner.model, "run", lambda inputs: shapes.append(inputs["ids"].shape) or run(inputs))
    requests = [encoder_inputs(1, 5, 2), encoder_inputs(2, 16), encoder_inputs(3, 9, 3)]
    for found, expected in zip(runner.run(requests), map(reference(path), requests), strict=True):
        assert_same(found, expected)
    assert shapes == [(6, 16)]


def test_a_bad_request_fails_alone(tmp_path):
    runner, _ = runner_for(path := save(tmp_path, ENCODER), **BOTH)
    requests = [encoder_inputs(seed, 5 + seed) for seed in range(7)]
    requests[2]["ids"][0, 0] = 99
    results = runner.run(requests)
    assert isinstance(results[2], gpurt.Error) and "99" in str(results[2]) and "[1, 7]" in str(results[2])
    for index in (0, 1, 3, 4, 5, 6):
        assert_same(results[index], reference(path)(requests[index]))


def test_an_output_is_trimmed_by_the_models_own_stride(tmp_path):
    runner, _ = runner_for(path := save(tmp_path, IMAGE), pad={"x": -1}, buckets=np.array([12]), pad_axis=np.int64(-1))
    requests = [{"x": np.random.default_rng(w).random((1, 1, 12, w), np.float32)} for w in (5, 8, 12)]
    for found, expected in zip(runner.run(requests), map(reference(path), requests), strict=True):
        assert_same(found, expected)


def test_a_bucket_that_is_too_long_for_the_model_is_not_used(tmp_path):
    text = """(float[n, t] x) => (float[n, t] y) <float[1, 3] places = {1, 2, 3}, int64[1] a = {0}, int64[1] b = {1}> {
        t = Shape<start = 1>(x) p = Slice(places, a, t, b) y = Add(x, p) }"""
    runner, _ = runner_for(save(tmp_path, text), pad=["x"], buckets=[8])
    results = runner.run([{"x": np.ones((1, length), np.float32)} for length in (2, 3)])
    assert [each["y"].tolist() for each in results] == [[[2, 3]], [[2, 3, 4]]]


def test_padding_that_changes_results_is_reported(tmp_path):
    runner, _ = runner_for(save(tmp_path, ENCODER), pad={"ids": 0, "mask": 1})
    assert "changes the values of the output 'total'" in runner.padding_warning()


@pytest.mark.parametrize(
    ("text", "padding", "message"),
    [
        (ENCODER, {"pad": ["ids"]}, "Axis 1 of 'mask' must be as long as 'ids'"),
        (ENCODER, {"pad": ["idz"]}, "no input has that name"),
        (ENCODER, {"pad": "ids"}, "as a list"),
        (ENCODER, {"pad": {"ids": 0.5, "mask": 0}}, "that its type holds"),
        (ENCODER, {"buckets": [4]}, "no input to pad"),
        (ENCODER, {**BOTH, "buckets": [0]}, "list of lengths"),
        (ENCODER, {**BOTH, "pad_axis": 0}, r"along axes \[1\]"),
        (IMAGE, {"pad": ["x"]}, r"along axes \[2, 3\]"),
        ("(float[n, 4] x) => (float[n, 4] y) { y = Neg(x) }", {"pad": ["x"]}, "no open axis"),
        ("(float[n, t] x) => (int64[2, m] y) { y = NonZero(x) }", {"pad": ["x"]}, "could not be trimmed"),
    ],
)
def test_padding_that_cannot_work_is_refused(text, padding, message, tmp_path):
    with pytest.raises(gpurt.Error, match=message):
        Recipe.of(save(tmp_path, text), {}, **padding)
