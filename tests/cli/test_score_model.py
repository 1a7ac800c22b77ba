"""`score -m`."""

import json
import math
import unicodedata
from itertools import count, islice, starmap

import pytest

from nmtkit.config.translation import ModelUse
from nmtkit.evaluate.scorer import Scorer, TextPair


def text(lines):
    return "".join(f"{line}\n" for line in lines)


@pytest.fixture
def score(nmtkit, untrained_model, tmp_path):
    def run(sources, targets, *flags, model=untrained_model, fails=False):
        (tmp_path / "src").write_text(text(sources), "utf-8")
        command = "score", "-m", model, "--source", tmp_path / "src", *flags
        return nmtkit(*command, stdin=text(targets), fails=fails)

    return run


@pytest.fixture
def pairs(corpus):
    return [(corpus / f"train.{side}").read_text("utf-8").splitlines() for side in ("en", "de")]


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_gives_the_scores_that_translate_gave(nmtkit, score, trained_model, pairs, precision):
    sources, flags = pairs[0][:8], ("--precision", precision)
    command = "translate", "-m", trained_model, "--raw", "--format=jsonl", *flags
    made = list(map(json.loads, nmtkit(*command, stdin=text(sources)).lines))
    targets = [each["translation"] for each in made]
    found = json.loads(score(sources, targets, "--json", *flags, model=trained_model).stdout)
    for ours, theirs in zip(found["pairs"], made, strict=True):
        assert ours["tokens"] == theirs["tokens"]
        assert ours["log_prob"] == pytest.approx(theirs["log_prob"], abs=2e-3)
    nats = -sum(each["log_prob"] for each in made) / sum(each["tokens"] for each in made)
    assert found["perplexity"] == pytest.approx(math.exp(nats), rel=1e-3)


def test_a_pair_scores_the_same_alone_and_in_a_corpus(score, pairs):
    sources, targets = (side[:700] for side in pairs)
    rows = score(sources, targets, "--threads=2").lines
    assert len(rows) == 700
    for line in 0, 350, 699:
        alone = score([sources[line]], [unicodedata.normalize("NFD", targets[line])]).lines
        assert alone == [rows[line]]


def test_every_architecture_scores_in_int8_as_in_floats(any_checkpoint, pairs):
    some = list(zip(*pairs, strict=True))[:6]
    tuned, exact = (
        list(
            Scorer(any_checkpoint, ModelUse(precision=precision, device="cpu")).score(
                starmap(TextPair, some)
            )
        )
        for precision in ("auto", "fp32")
    )
    for ours, reference in zip(tuned, exact, strict=True):
        assert ours == pytest.approx(reference, rel=0.02)


def test_reads_only_a_little_ahead(make_checkpoint):
    numbers = count()
    endless = ((f"source {number} " * 20, "Ziel") for number in numbers)
    scores = Scorer(make_checkpoint(), ModelUse(threads=1)).score(starmap(TextPair, endless))
    assert len(list(islice(scores, 3))) == 3
    assert next(numbers) < 1000


def test_blank_and_overlong_lines_keep_their_places(score):
    sources, targets = ["", "a", "a " * 3000, "a"], ["", "", "b", "b"]
    outcome = score(sources, targets)
    assert [row.split("\t")[1] for row in outcome.lines[:2]] == ["1", "1"]
    assert outcome.lines[2:] == ["-inf\t0\tinf", *score(["a"], ["b"]).lines]
    assert "the first being line 3" in outcome.stderr
    found = json.loads(score(sources, targets, "--json").stdout)
    assert (found["pairs"][2]["log_prob"], found["too_long"]) == (None, 1)
    assert json.loads(score([], [], "--json").stdout)["perplexity"] is None


def test_unequal_counts_leave_no_output(score, tmp_path):
    refusal = score(["a", "b"], ["c"], "-o", tmp_path / "out", fails=True).stderr
    assert "src has 2, standard input has 1" in refusal
    assert not (tmp_path / "out").exists()


NBEST = [
    "0 ||| Der Hund  ||| LM0= -1.5 TM0= 2 3 ||| -1 ||| 0-0 1-1",
    "0 ||| a &#124;&#124;&#124; b ||| LM0= -2 ||| -2",
    "0 |||  ||| LM0= -3 ||| -30",
    "1 ||| Haus ||| LM0= -4 ||| -4",
]
TRANSLATIONS = ["Der Hund", "a ||| b", "", "Haus"]


def test_an_nbest_list_gains_a_feature_and_keeps_the_rest(score):
    plain = score(["dog"] * 3 + ["house"], TRANSLATIONS).lines
    rescored = score(["dog", "house"], NBEST, "--nbest").lines
    for entry, before, row in zip(rescored, NBEST, plain, strict=True):
        feature = f" nmtkit= {row.split()[0]}"
        assert entry.split(" ||| ")[2].endswith(feature)
        assert entry.replace(feature, "") == before
    assert "--feature" in score(["dog", "house"], rescored, "--nbest", fails=True).stderr


@pytest.mark.parametrize("weight", [0.25, 1])
def test_reranking_sorts_by_the_weighted_total(score, weight):
    plain = json.loads(score(["dog"] * 3, TRANSLATIONS[:3], "--json").stdout)["pairs"]
    totals = [
        (1 - weight) * old + weight * new["log_prob"] / new["tokens"]
        for old, new in zip([-1, -2, -30], plain, strict=True)
    ]
    flags = "--nbest", "--rerank", weight
    entries = score(["dog", "house"], NBEST, *flags).lines
    found = [float(entry.split(" ||| ")[3]) for entry in entries[:3]]
    assert found == pytest.approx(sorted(totals, reverse=True), abs=1e-4)
    best = TRANSLATIONS[totals.index(max(totals))]
    assert score(["dog", "house"], NBEST, *flags, "--best").lines == [best, "Haus"]


@pytest.mark.parametrize(
    ("sources", "entries", "message"),
    [
        (2, ["Der Hund"], "line 1: this is not an n-best entry"),
        (2, NBEST[::-1], "line 1: sentence 1 comes where 0 is due"),
        (1, NBEST, "line 4: there is no sentence 1"),
        (3, NBEST, "entries for 2 sentences"),
    ],
)
def test_a_list_that_does_not_fit_its_source(score, sources, entries, message):
    assert message in score(["a"] * sources, entries, "--nbest", fails=True).stderr
