"""JSON that is read in pieces gives what `json` gives."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpurt.tools.serving import long_json

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text('a,[]"\\猫', max_size=4),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
)


def outcome(loads, text):
    try:
        return loads(text.encode())
    except ValueError:
        return ValueError


@settings(deadline=None, derandomize=True, max_examples=60)
@given(VALUES, st.sampled_from([None, 3]), st.integers(1, 9), st.integers(0, 99), st.sampled_from([*',[]" 1', ""]))
def test_whole_or_damaged_it_agrees_with_json(value, indent, piece, place, planted):
    text = json.dumps([value], indent=indent)
    place %= len(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(long_json, "PIECE_CHARACTERS", piece)
        for each in (text, text[:place] + planted + text[place:], text[:place] + planted + text[place + 1 :]):
            assert outcome(long_json.loads, each) == outcome(json.loads, each)


@pytest.mark.parametrize(
    "text", ["[      ]", "[,]", "[1,]", "[,1]", "[1,,2]", '["a",      ]', "[1 2]", "[[] []]", "[1,"]
)
@pytest.mark.parametrize("piece", [1, 2, 3])
def test_commas(text, piece, monkeypatch):
    monkeypatch.setattr(long_json, "PIECE_CHARACTERS", piece)
    assert outcome(long_json.loads, text) == outcome(json.loads, text)
