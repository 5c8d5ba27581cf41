"""The sequence ops that have no node case."""

import numpy as np
import pytest

from tests.numpy_ops.evaluation import assert_same, int64, run_op

ITEMS = [int64(1, 2), int64(3, 4), int64(5, 6)]


@pytest.mark.parametrize(("position", "kept"), [(None, (0, 1)), (np.array(0), (1, 2)), (np.array(-2), (0, 2))])
def test_erase(position, kept):
    assert_same(run_op("SequenceErase", ITEMS, position), [ITEMS[index] for index in kept])


@pytest.mark.parametrize("position", [3, -4])
def test_a_position_out_of_range(position):
    with pytest.raises(IndexError, match="length 3"):
        run_op("SequenceErase", ITEMS, np.array(position))


def test_concatenate_and_stack():
    assert_same(run_op("ConcatFromSequence", ITEMS, axis=0), int64(1, 2, 3, 4, 5, 6))
    assert_same(run_op("ConcatFromSequence", ITEMS, axis=-1, new_axis=1), int64([1, 3, 5], [2, 4, 6]))


def test_length_and_items():
    assert_same(run_op("SequenceLength", ITEMS), np.array(3))
    assert_same(run_op("SequenceLength", run_op("SequenceEmpty")), np.array(0))
    assert_same(run_op("SequenceAt", ITEMS, np.array(-1)), ITEMS[2])
