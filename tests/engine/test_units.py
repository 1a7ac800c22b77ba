import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nmtkit.data.manifest import DataFolder
from nmtkit.engine.alignment import TokenGrouper
from nmtkit.text.lines import normalize


@pytest.fixture(scope="module")
def segmenter(data_folder):
    return TokenGrouper(DataFolder.open(data_folder).tokenizers.source)


@settings(derandomize=True, deadline=None)
@given(line=st.text(), grain=st.sampled_from(["words", "subwords", "readable"]))
def test_units_hold_every_token_and_every_character(segmenter, line, grain):
    units = segmenter.divide(segmenter.words(line), grain)
    assert [[token for unit in units for token in unit.ids]] == segmenter.tokenizer.encode([line])
    assert "".join(unit.text for unit in units) == normalize(line).replace(" ", "")
    assert all(unit.text and unit.ids for unit in units)


def test_punctuation_and_unspaced_scripts_are_divided_for_reading(segmenter):
    units = segmenter.divide(segmenter.words("Zoë sees\t日本語 🙂!"), "readable")
    assert [unit.text for unit in units] == ["Zoë", "sees", "日", "本", "語", "🙂", "!"]
