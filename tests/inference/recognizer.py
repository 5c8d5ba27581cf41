"""Lines for the recogniser among the fixtures, and Paddle's scores for them."""

import numpy as np

from tests.comparison import assert_matches
from tests.inference.fixtures.samples import sample


def line(width):
    return sample((1, 1, 48, width))


def on_host(array):
    return array if isinstance(array, np.ndarray) else array.get()


def assert_scores(scores, exported, width, precision="fp32"):
    with np.load(exported / "recognizer/expected.npz") as expected:
        assert_matches(on_host(scores), expected[str(width)], precision)


def handles(predictor):
    return predictor.get_input_handle("image"), predictor.get_output_handle(predictor.get_output_names()[0])
