"""Ops whose results have a length that depends on the data."""

import numpy as np

from tests.cases.table import case


def boxes(random, shape, _):
    """Some have their corners the wrong way round, and some no area."""
    corner = random.integers(0, 60, (*shape[:-1], 2))
    return np.concatenate([corner, corner + random.integers(-3, 20, corner.shape)], -1)


def tied_scores(random, shape, _):
    return random.integers(0, 200, shape) / 200


@case({"n": 3, "w": 5}, {"n": 0, "w": 5}, {"n": 5, "w": 1999}, {"n": 3, "w": 7001})
def coordinates_of_flags(g):
    return g.NonZero(g.input("n", "w", dtype=bool))


@case({"n": 2, "boxes": 700}, {"n": 1, "boxes": 33}, {"n": 0, "boxes": 4}, {"n": 1, "boxes": 0}, launches=3)
def suppression_for_each_class(g):
    scores = g.input("n", 3, "boxes", fill=tied_scores)
    return g.NonMaxSuppression(g.input("n", "boxes", 4, fill=boxes), scores, [300], [0.4], [0.1])


@case({"boxes": 1300, "most": 10**12}, {"boxes": 90, "most": 7}, {"boxes": 90, "most": 0})
def suppression_with_settings_as_inputs(g):
    most = g.input(1, dtype=np.int64, fill=lambda _, __, sizes: [sizes["most"]])
    found, scores = g.Abs(g.input(1, "boxes", 4, fill=boxes)), g.input(1, 1, "boxes")
    return g.NonMaxSuppression(found, scores, most, g.input(1, fill=lambda *_: [0.8]), center_point_box=1)


@case({"n": 1}, {"n": 300}, {"n": 0})
def unique_numbers(g):
    return g.Unique(g.input("n", dtype=np.int64), outputs=4)
