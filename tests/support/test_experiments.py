import pytest

import gpurt
from gpurt.support.experiments import Experiment, chosen_experiments


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", set()),
        (" WGMMA, branches,", {Experiment.WGMMA, Experiment.BRANCHES}),
        ("wgmma,all", set(Experiment)),
    ],
)
def test_names_are_read_as_people_write_them(text, expected, monkeypatch):
    monkeypatch.setenv("GPURT_EXPERIMENTS", text)
    assert chosen_experiments() == expected


def test_an_unknown_name_is_refused_with_the_known_ones(monkeypatch):
    monkeypatch.setenv("GPURT_EXPERIMENTS", "all,wgma")
    with pytest.raises(gpurt.Error, match=r"'wgma'.*wgmma"):
        chosen_experiments()
