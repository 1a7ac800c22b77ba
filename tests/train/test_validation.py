import json
import os
import shutil
import signal

import pytest

from nmtkit.data.manifest import DataFolder
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.train.learner import Learner
from nmtkit.train.validation import ValidationBleu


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


def test_a_model_that_int8_cannot_run_is_validated_without_a_notice(run, nmtkit_process):
    notices = nmtkit_process(*run.arguments("--width", 48, "--max-update", 1)).stderr
    assert "valid BLEU" in notices and "int8" not in notices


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
    monkeypatch.setattr("nmtkit.train.validation.MOST_LINES", 7)
    assert "validation uses 7 of 40 pairs" in run.train("--max-update", 2)


def test_without_validation_a_budget_is_needed(make_run, prepare, corpus):
    run = make_run(prepare("--trainpref", corpus / "test", "--holdout", 0))
    assert "Give --max-time" in run.train(fails=True)
    run.train("--max-update", 3)
    assert run.update_of("best") == 3 and not run.column("valid_loss")


def test_a_model_is_trusted_with_about_the_lengths_it_saw(unbroken, data_folder):
    longest = DataFolder.open(data_folder).corpora[0].splits["train"].source.lengths.max()
    assert 0.8 * longest < Checkpoint.load(unbroken.path / "last").max_source_length < 1.5 * longest


def test_each_set_is_reported_and_the_first_chooses(nmtkit, make_run, prepare, corpus, tmp_path):
    for language in "en", "de":
        lines = (corpus / f"valid.{language}").read_text().splitlines(keepends=True)
        (tmp_path / f"few.{language}").write_text("".join(lines[:5]))

    def train(*sets):
        flags = [f"--validpref={each}" for each in sets]
        run = make_run(prepare("--trainpref", corpus / "test", *flags))
        return run, run.train("--max-update", 30)

    second, _ = train(corpus / "valid")
    both, notices = train(tmp_path / "few", corpus / "valid")
    assert both.column("valid1_loss") == second.column("valid_loss") != both.column("valid_loss")
    assert both.column("valid1_bleu") == second.column("valid_bleu")
    assert "| valid1 BLEU" in notices and "Validating on valid (few) by greedy BLEU" in notices
    best = json.loads(nmtkit("info", both.path, "--json").stdout)["training"]["best"]
    assert round(best["loss"], 4) in both.column("valid_loss")


def test_the_signature_is_that_of_score(run, nmtkit, corpus):
    references = corpus / "valid.de"
    scored = nmtkit("score", "-r", references, stdin=references.read_text()).stdout
    [line] = (each for each in run.train("--max-update", 1).splitlines() if "tok:13a" in each)
    assert line.split()[-1] in scored


@pytest.mark.parametrize(
    ("language", "reference", "near", "signature"),
    [
        ("de", "der rote Hund", "der rote Fisch", "BLEU up to 3-grams nrefs:1"),
        ("th", "ฉันชอบกินข้าวผัดมาก", "ฉันชอบกินข้าวต้มมาก", "tok:char"),
        ("tgt", "ฉันชอบกินข้าวผัดมาก", "ฉันชอบกินข้าวต้มมาก", "tok:char"),
        ("tgt", "我非常喜欢吃炒饭", "我非常喜欢吃米饭", "tok:zh"),
    ],
)
def test_bleu_tells_right_from_nearly_right_from_wrong(language, reference, near, signature):
    references = [reference] * 9 + [""]
    metric = ValidationBleu(references, language)
    right, nearly, wrong = (
        metric.score([each] * 9 + [""], references) for each in (reference, near, "x y z")
    )
    assert right == pytest.approx(100) and 90 > nearly > 10 and wrong == 0
    assert signature in metric.signature


def test_a_signal_ends_a_validation_and_one_save_follows(run, unbroken, monkeypatch):
    def signalled(*_):
        os.kill(os.getpid(), signal.SIGTERM)
        return 1.0

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "loss", signalled)
        assert "Saved at update 25." in run.train("--max-update", 60, fails=True)
    assert len(list(run.path.glob("checkpoint-*"))) == 1 and not run.column("valid_loss")
    run.train("--max-update", 60)
    assert run.weights() == unbroken.weights()
