"""Threads that share one predictor never get each other's answers."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpurt
from gpurt import inference


@pytest.fixture
def negation(subject, use_gpu):
    config = inference.Config(subject(lambda g: g.Neg(g.input("n"))).path, "")
    if use_gpu:
        config.enable_use_gpu(0, 0)
    predictor = inference.create_predictor(config)
    return predictor, predictor.get_input_handle("x0"), predictor.get_output_handle(*predictor.get_output_names())


@pytest.fixture
def elsewhere():
    """Calls a function on one other thread, and waits for it."""
    with ThreadPoolExecutor(1) as thread:
        yield lambda function, *arguments: thread.submit(function, *arguments).result()


def tagged(tag):
    return np.full(3, tag, np.float32)


@pytest.mark.parametrize("through_handles", [False, True])
def test_four_threads_get_their_own_answers_or_are_told_to_clone(negation, through_handles):
    predictor, x, y = negation

    def answer(tag):
        if not through_handles:
            return predictor.run([tagged(tag)])[0][0]
        try:
            x.copy_from_cpu(tagged(tag)), predictor.run()
            return y.copy_to_cpu()[0]
        except gpurt.Error as error:
            return -tag if "clone()" in str(error) else error

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(answer, range(200))) == [-tag for tag in range(200)]
    finally:
        sys.setswitchinterval(interval)


def test_a_replaced_input_or_output_raises_and_spoils_nothing_of_the_other_thread(negation, elsewhere):
    predictor, x, y = negation
    x.reshape([3])
    view = x.mutable_data(inference.PlaceType.CPU)
    predictor.run()
    elsewhere(x.copy_from_cpu, tagged(2))
    view[:] = 1
    elsewhere(predictor.run)
    for step in (predictor.run, y.copy_to_cpu, y.data, y.shape, x.mutable_data):
        with pytest.raises(gpurt.Error, match="clone"):
            step()
    assert elsewhere(y.copy_to_cpu)[0] == -2
    assert predictor.run([tagged(3)])[0][0] == -3


def test_a_thread_may_hand_its_runs_to_another(negation, elsewhere):
    predictor, x, y = negation
    predictor.run([tagged(0)])
    for tag in (1, 2):
        x.copy_from_cpu(tagged(tag))
        elsewhere(predictor.run)
        assert y.copy_to_cpu()[0] == -tag
