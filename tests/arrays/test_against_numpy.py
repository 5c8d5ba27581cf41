"""Random traced expressions give NumPy's types, shapes and values."""

import warnings

import numpy as np
import pytest

import gpurt
from tests.arrays.expressions import draw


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
