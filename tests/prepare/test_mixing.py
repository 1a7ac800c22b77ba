"""Several weighted corpora in one data folder."""

import json

import pytest

from nmtkit.data.manifest import DataFolder, owned_files
from nmtkit.text.lines import read_lines


@pytest.fixture
def preprocess(nmtkit, corpus, tmp_path):
    """The second corpus repeats the first one's pairs, and adds a letter of its own."""
    for side in "en", "de":
        lines = list(read_lines(corpus / f"train.{side}"))[:100]
        (tmp_path / f"real.{side}").write_text("\n".join(lines))
        (tmp_path / f"more.{side}").write_text("\n".join(lines + ["Жук жук."] * 200))

    def run(*options, **keywords):
        texts = "--trainpref", tmp_path / "real", "--trainpref", tmp_path / "more"
        usual = "-s", "en", "-t", "de", "--destdir", tmp_path / "data", "--threads=1", "--json"
        return nmtkit("preprocess", *usual, *texts, *options, **keywords)

    return run


def test_validation_pairs_come_from_the_first_and_leave_all(preprocess, tmp_path):
    report = json.loads(preprocess("--weight=3", "--weight=1", "--holdout=10").stdout)
    data = DataFolder.open(tmp_path / "data")
    assert [(each.name, each.weight) for each in data.corpora] == [("real", 3), ("more", 1)]
    assert [each["share"] for each in report["corpora"]] == pytest.approx([270 / 560, 290 / 560])
    assert (report["pairs_read"], report["splits"]["train"]["pairs"]) == (400, 380)
    held_out = set(data.corpora[0].splits["valid"].text("source"))
    for corpus in data.corpora:
        assert held_out.isdisjoint(data.tokenizers.source.decode(corpus.splits["train"].source))
    assert "Жук жук." not in held_out
    assert "▁Жук" in data.tokenizers.source.pieces()
    assert owned_files(data.path) == {path.name for path in data.path.iterdir()}


def test_a_student_trains_on_the_mix(preprocess, nmtkit, tmp_path):
    preprocess("--weight=2", "--weight=1", "--holdout=0")
    options = "--arch=student", "--max-epoch=1", "--threads=1", "--save-dir", tmp_path / "run"
    said = nmtkit("train", tmp_path / "data", *options).stderr
    assert "on 100 + 300 pairs" in said
    assert "6+1 layers" in said


@pytest.mark.parametrize("weights", [[1], [1, 0], [1, -1], [1, "nan"], ["inf", "inf"], [1, 1e-9]])
def test_weights_that_make_no_sense_are_refused(preprocess, weights):
    assert "--weight" in preprocess(*(f"--weight={each}" for each in weights), fails=True).stderr
