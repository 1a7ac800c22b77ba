import json
import shutil

import pytest

from nmtkit.checkpoint import Checkpoint
from nmtkit.data.manifest import DataFolder


@pytest.fixture
def prepare(nmtkit, tmp_path):
    def run(*flags):
        nmtkit("preprocess", "-s", "en", "-t", "de", *flags, "--destdir", tmp_path / "data")
        return tmp_path / "data"

    return run


def test_validation_bleu_is_that_of_translate_and_score(nmtkit, trained_model, corpus):
    flags = ("--beam", 1, "--raw")
    source = (corpus / "valid.en").read_text()
    translated = nmtkit("translate", "-m", trained_model / "last", *flags, stdin=source).stdout
    scores = nmtkit("score", "-r", corpus / "valid.de", "--json", stdin=translated).stdout
    last = json.loads((trained_model / "metrics.jsonl").read_text().splitlines()[-1])
    assert 0 < last["valid_bleu"] == pytest.approx(json.loads(scores)["bleu"], abs=0.05)


def test_over_long_and_empty_pairs_are_not_fatal(make_run, prepare, corpus, tmp_path):
    for language, extra in {
        "en": "dog " * 3000 + "\n\na\n",
        "de": "Hund\n\n" + "Hund " * 3000,
    }.items():
        with shutil.copy(corpus / f"valid.{language}", tmp_path / f"v.{language}").open(
            "a"
        ) as file:
            file.write(extra)
    run = make_run(prepare("--trainpref", corpus / "test", "--validpref", tmp_path / "v"))
    assert "leaves out 2 of 43 pairs" in run.train("--max-update", 2)
    assert run.column("valid_loss")


def test_a_large_validation_set_is_sampled(run, monkeypatch):
    monkeypatch.setattr("nmtkit.training.validation.MOST_LINES", 7)
    assert "validation uses 7 of 40 pairs" in run.train("--max-update", 2)


def test_without_validation_a_budget_is_needed(make_run, prepare, corpus):
    run = make_run(prepare("--trainpref", corpus / "test", "--holdout", 0))
    assert "Give --max-time" in run.train(fails=True)
    run.train("--max-update", 3)
    assert run.update_of("best") == 3 and not run.column("valid_loss")


def test_a_model_is_trusted_with_about_the_lengths_it_saw(unbroken, data_folder):
    longest = DataFolder.open(data_folder).corpora[0].splits["train"].source.lengths.max()
    assert 0.8 * longest < Checkpoint.load(unbroken.path / "last").max_source_length < 1.5 * longest
