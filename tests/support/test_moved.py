"""Public names still import from the modules that defined them in the first release."""

import importlib
import pickle

import pytest

import gpurt

HOMES = {
    "gpurt.calibration": ["calibrate"],
    "gpurt.calibration_table": ["Calibration"],
    "gpurt.compiled": ["Compiled", "compile", "custom_op"],
    "gpurt.errors": ["Error"],
    "gpurt.model": ["Model", "load"],
    "gpurt.specs": ["Profile", "Spec"],
    "gpurt.transfers": ["asarray", "to_numpy"],
}


@pytest.mark.parametrize("home", HOMES)
def test_each_is_the_same_object(home):
    assert all(getattr(importlib.import_module(home), name) is getattr(gpurt, name) for name in HOMES[home])


def test_a_pickled_profile_opens():
    content = pickle.dumps(profile := gpurt.Profile((1,), (2,), (3,)), 0)
    assert b"gpurt.support.specs" in content
    assert pickle.loads(content.replace(b"gpurt.support.specs", b"gpurt.specs")) == profile
