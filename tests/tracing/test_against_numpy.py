"""Random traced expressions give NumPy's types, shapes and values."""

import warnings

import numpy as np
import pytest

import gpurt
from tests.tracing.expressions import draw


def compare(seed, xp):
    """Says how many calls NumPy accepted."""
    function, inputs = draw(seed)
    compiled, count = gpurt.compile(function), 0
    for arrays in inputs:
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                expected = np.asarray(function(*arrays))
        except (ValueError, IndexError, TypeError, OverflowError):
            continue
        try:
            actual = gpurt.to_numpy(compiled(*map(xp.asarray, arrays)))
        except gpurt.Error as error:
            if "out of range for rank 0" in str(error):  # NumPy lets a scalar have an axis 0 in some functions.
                continue
            raise AssertionError(f"seed {seed}") from error
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"seed {seed}"
        tolerance = {"e": 4e-3, "f": 2e-5, "d": 1e-12}.get(expected.dtype.char)
        if tolerance is None:
            np.testing.assert_array_equal(actual, expected, f"seed {seed}")
        else:
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=f"seed {seed}")
        count += 1
    return count


@pytest.mark.parametrize("first", range(0, 1000, 250))
def test_on_the_cpu(first):
    assert sum(compare(seed, np) for seed in range(first, first + 250)) > 500


def test_on_the_gpu(cupy):
    assert sum(compare(seed, cupy) for seed in range(30)) > 60


def assert_as_numpy(function, *arrays, xp=np):
    actual = gpurt.to_numpy(gpurt.compile(function)(*map(xp.asarray, arrays)))
    np.testing.assert_array_equal(actual, function(*arrays), strict=True)


@pytest.mark.parametrize("whole", [np.int64, np.int32, np.uint8, np.array])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, whole: np.split(x, whole(2), whole(1))[1],
        lambda x, whole: np.split(x, [whole(1), whole(3)], 1)[1],
        lambda x, whole: np.round(x / 8, whole(1)),
        lambda x, whole: np.repeat(x, whole(2), 1),
        lambda x, whole: np.tile(x, np.array([whole(2), whole(1)])),
        lambda x, whole: np.triu(x, whole(1)) - np.tril(x, whole(2)),
        lambda x, whole: x.transpose(np.array([whole(1), whole(0)])),
        lambda x, whole: np.moveaxis(x, np.array([whole(0)]), whole(1)),
        lambda x, whole: x[:, whole(9) : whole(2) : -1],
        lambda x, whole: x[:, :: whole(2)],
        lambda x, whole: np.zeros_like(x).var(whole(1), ddof=whole(1)),
        lambda x, whole: np.pad(np.diff(x, whole(2)), whole(1)).reshape(whole(2), -1),
    ],
)
def test_numpys_integers_count_as_pythons(function, whole):
    # The rows are longer than a uint8 can count.
    x = np.arange(1200, dtype=np.float32).reshape(4, 300)
    np.testing.assert_array_equal(gpurt.compile(lambda x: function(x, whole))(x), function(x, int), strict=True)


@pytest.mark.parametrize("sections", [0, -1, 2.5, None])
def test_a_split_into_no_whole_number_of_parts_is_refused(sections):
    with pytest.raises(gpurt.Error, match="a number of parts, 1 or more"):
        gpurt.compile(lambda x: np.split(x, sections))(np.zeros(4))


def extremes(dtype):
    """300 of them, so that the array's size does not fit in 8 bits."""
    return np.resize(np.array([np.iinfo(dtype).min, 0, 1, 44, 100, np.iinfo(dtype).max], dtype), 300)


def in_every_order(a, b):
    comparisons = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
    return np.stack([ufunc(*pair) for ufunc in comparisons for pair in ((a, b), (b, a))])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int64, np.uint64])
def test_integers_compare_with_numbers_that_their_type_cannot_hold(dtype):
    def function(x):
        numbers = (-1, 255, 256, -129, 2**63, -(2**70), x.shape[0], -x.shape[0], np.int8(-1), np.uint64(2**63))
        return np.stack([in_every_order(x, number) for number in numbers])

    assert_as_numpy(function, extremes(dtype))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint64])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.clip(x, 0, 300),
        lambda x: np.clip(x, -300, 50),
        lambda x: x.clip(-(2**70), 2**70),
        lambda x: np.clip(x, 300, 400.5),
        lambda x: np.clip(x, -x.shape[0], x.shape[0]),
    ],
)
def test_integers_are_clipped_to_bounds_that_their_type_cannot_hold(function, dtype):
    assert_as_numpy(function, extremes(dtype))


def test_bounds_past_the_type_on_the_gpu(cupy):
    assert_as_numpy(lambda x: np.clip(x, 1, 300) * (x > -1) * (x < x.shape[0]), extremes(np.uint8), xp=cupy)
