"""Earlier sentences as context, on made-up text in which a pronoun follows the noun before."""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from nmtkit import Translator
from nmtkit.data.batches import Batches, Position
from nmtkit.data.manifest import DataFolder
from nmtkit.errors import NmtkitError
from nmtkit.jobs import formats
from nmtkit.translate import segments

NOUNS = {"dog": "der Hund", "cat": "die Katze", "horse": "das Pferd", "bird": "der Vogel"}
PRONOUNS = {"der": "er", "die": "sie", "das": "es"}
VERBS = {"sleeps": "schläft", "eats": "frisst", "waits": "wartet", "sings": "singt"}


def documents(count, seed=0, longest=5):
    """Rows of English, German and the document's name."""
    draw, rows = random.Random(seed), []
    for number in range(count):
        for place in range(draw.randint(2, longest)):
            verb = draw.choice(list(VERBS))
            if place == 0 or draw.random() < 0.4:
                english, german = f"the {(noun := draw.choice(list(NOUNS)))}", NOUNS[noun]
            else:
                english, german = "it", PRONOUNS[NOUNS[noun][:3]]
            rows.append((f"{english} {verb}", f"{german} {VERBS[verb]}", f"story {number}"))
    return rows


def write(prefix, rows):
    for suffix, lines in zip(["en", "de", "docs"], zip(*rows, strict=True), strict=True):
        Path(f"{prefix}.{suffix}").write_text("".join(f"{line}\n" for line in lines))


def preprocess(nmtkit, *options, **keywords):
    return nmtkit("preprocess", "-s", "en", "-t", "de", "--threads=1", *options, **keywords)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def folder(nmtkit, train_small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("context")
    write(folder / "train", documents(2000))
    write(folder / "valid", documents(10, seed=1))
    splits = [f"--trainpref={folder}/train", f"--validpref={folder}/valid"]
    preprocess(nmtkit, *splits, "--context=1", "--destdir", folder / "data")
    train_small(folder / "data", folder / "run", "--both-directions=0", updates=300)
    return folder


@pytest.fixture
def translate(nmtkit, folder):
    return lambda *options, **rest: nmtkit("translate", "-m", folder / "run", *options, **rest)


def test_a_pronoun_follows_the_translation_before_it(translate, folder):
    rows = documents(200, seed=2, longest=9)
    write("test", rows)
    expected = [german for _, german, _ in rows]
    assert translate("-i", "test.en", "--docs", "test.docs").lines == expected
    assert translate("-i", "test.en", "--docs", "test.docs", "--context=0").lines != expected
    valid = translate(folder / "data", "--gen-subset=valid").stdout
    assert valid == (folder / "valid.de").read_text()


def test_a_document_ends_at_a_blank_line_or_a_new_name(translate):
    [alone] = translate(stdin="it eats\n").lines
    for noun, german in NOUNS.items():
        first, pronoun = f"the {noun} waits\n", PRONOUNS[german[:3]]
        assert translate(stdin=f"{first}12\nit eats\n").lines[1:] == ["12", f"{pronoun} frisst"]
        assert translate(stdin=f"{first} \nit eats\n").lines[1:] == [" ", alone]
        Path("docs").write_text("a\nb\n")
        assert translate("--docs=docs", stdin=f"{first}it eats\n").lines[1] == alone


@pytest.mark.parametrize("options", [{}, {"nbest": 2}, {"batch_size": 2, "threads": 3}])
def test_a_line_depends_on_its_own_document_alone(any_checkpoint, options, monkeypatch):
    monkeypatch.setattr(segments, "BLOCK_LINES", 5)
    translator = Translator(replace(any_checkpoint, context=2), max_len_a=0, max_len_b=4, **options)
    lines, _, names = zip(*documents(4, longest=8), strict=True)
    apart = [
        ranked
        for name in dict.fromkeys(names)
        for ranked in translator.stream(
            [line for line, own in zip(lines, names, strict=True) if own == name]
        )
    ]
    assert list(translator.stream(lines, names)) == apart != list(translator.stream(lines))


def test_floating_point_carries_context_across_blocks(folder, monkeypatch):
    monkeypatch.setattr(segments, "BLOCK_LINES", 3)
    lines, expected, names = zip(*documents(8, longest=12), strict=True)
    translator = Translator(folder / "run", precision="fp32", threads=2)
    assert translator.translate(lines, names) == list(expected)


def test_scores_with_documents_are_those_of_the_translation(nmtkit, translate, folder):
    write(
        "test",
        [
            *documents(3),
            ("12", "12", "story 2"),
            *documents(3)[-1:],
            ("", "", "story 2"),
            *documents(1, seed=5),
        ],
    )
    found = translate("-i", "test.en", "--docs=test.docs", "--format=jsonl").lines
    options = "--source=test.en", "-i", "test.de", "--docs=test.docs"
    rows = nmtkit("score", "-m", folder / "run", *options).lines
    for line, row in zip(map(json.loads, found), rows, strict=True):
        if line["tokens"]:
            assert line["log_prob"] == pytest.approx(float(row.split()[0]), abs=2e-3)


@pytest.mark.parametrize(("spare", "is_read"), [(0, True), (-1, False)])
def test_context_is_left_out_of_a_long_window(nmtkit, translate, folder, spare, is_read):
    write("test", [("the cat waits", "die Katze wartet", "a"), ("it eats", "sie frisst", "a")])
    scoring = "score", "-m", folder / "run", "--source=test.en", "-i", "test.de"
    limit = f"--max-window={len('the cat waits' + 'it eats') + spare}"

    def translated(option):
        return translate("-i", "test.en", "--format=jsonl", option).lines[1]

    assert (translated(limit) != translated("--context=0")) == is_read
    assert (nmtkit(*scoring, "--docs=test.docs", limit).lines != nmtkit(*scoring).lines) == is_read


def test_shards_and_a_resumed_job_give_the_same_bytes(translate, monkeypatch):
    monkeypatch.setattr(segments, "BLOCK_LINES", 4)
    rows = [("the cat eats", "", "long"), *[("it sings", "", "long")] * 20, *documents(9)]
    write("test", rows)
    job = "-i", "test.en", "--docs=test.docs", "--format=jsonl"
    whole = translate(*job).stdout
    shards = [translate(*job, "--num-shards=3", f"--shard-id={n}").stdout for n in range(3)]
    assert all(shards)
    assert "".join(shards) == whole

    write_block = formats.Formatter.write

    def stop_within_the_first_document(self, block, translations):
        if block.first == 12:
            raise NmtkitError("Stopped.")
        return write_block(self, block, translations)

    with monkeypatch.context() as patch:
        patch.setattr(formats.Formatter, "write", stop_within_the_first_document)
        translate(*job, "-o", "out", fails=True)
    assert "Going on after 12 lines" in translate(*job, "-o", "out").stderr
    assert Path("out").read_text() == whole


def test_mistakes_about_context_are_explained(nmtkit, translate, folder):
    write("test", documents(3))
    Path("test.docs").write_text("a\n")
    assert "test.docs has 1" in translate("-i", "test.en", "--docs=test.docs", fails=True).stderr
    assert (
        "test.docs has 1"
        in preprocess(nmtkit, "--trainpref=test", "--context=1", fails=True).stderr
    )
    Path("test.docs").unlink()
    said = preprocess(nmtkit, "--trainpref=test", "--context=1", fails=True).stderr
    assert "Cannot find test.docs" in said
    assert "to read 1 earlier sentence" in translate("--context=2", fails=True).stderr
    for names in ["a"], ["a"] * 3:
        with pytest.raises(NmtkitError, match="Give each line's document"):
            Translator(folder / "run").translate(["it eats"] * 2, names)


@pytest.mark.parametrize("as_table", [False, True])
@pytest.mark.parametrize("context", [1, 2])
def test_an_epoch_has_each_sentence_once_after_its_true_neighbours(nmtkit, as_table, context):
    rows = [(f"line {n}", "" if n % 11 == 0 else f"Zeile {n}", f"d{n // 7}") for n in range(300)]
    write("train", rows)
    if as_table:
        Path("train.en").unlink()
        Path("train.tsv").write_text("en\tde\n" + "".join(f"{s}\t{t}\n" for s, t, _ in rows))
    preprocess(nmtkit, "--trainpref=train", f"--context={context}", "--holdout=5")
    data = DataFolder.open(Path("data-bin"))
    batch, *_ = Batches(data.corpora, 10**6, 999, 1, padded=False).take(Position())
    windows = []
    for index in batch.indices:
        sides = []
        for tokenizer, ids in zip(
            data.tokenizers, (batch.source[index], batch.target[index]), strict=True
        ):
            sentences = np.split(ids, np.flatnonzero(ids == tokenizer.end_id)[:-1] + 1)
            sides.append([int(line.split()[1]) for line in tokenizer.decode(sentences)])
        assert sides[0] == sides[1] == list(range(sides[0][0], sides[0][-1] + 1))
        assert len({number // 7 for number in sides[0]}) == 1
        windows.append(sides[0])
    numbers = [number for window in windows for number in window]
    assert len(numbers) == len(set(numbers)) == 300 - 28 - 5
    assert set(map(len, windows)) == set(range(1, context + 2))


def test_a_corpus_with_a_small_share_keeps_its_context(nmtkit, monkeypatch):
    monkeypatch.setattr("nmtkit.data.batches.POOL_PAIRS", 1000)
    write("big", documents(1000))
    write("small", [("it eats", "er frisst", "one")] * 300)
    preprocess(nmtkit, "--trainpref=big", "--trainpref=small", "--context=1", "--holdout=0")
    data = DataFolder.open(Path("data-bin"))
    batch, *_ = Batches(data.corpora, 10**6, 999, 1, padded=False).take(Position())
    ids, offsets = batch.source.gather(np.flatnonzero(batch.corpora == 1))
    assert (ids == ids[-1]).sum() > 1.6 * (len(offsets) - 1)


def test_context_does_not_raise_the_length_at_which_a_sentence_is_split(folder):
    longest = DataFolder.open(folder / "data").corpora[0].splits["train"].source.lengths.max()
    assert Translator(folder / "run").checkpoints[0].max_source_length == int(1.25 * longest)


def contrasts():
    def target(noun, other):
        first = f"{NOUNS[noun]} wartet"
        right, wrong = (f"{PRONOUNS[NOUNS[each][:3]]} frisst" for each in (noun, other))
        return {"correct": [first, right], "incorrect": [first, wrong]}

    cat = {"src": ["the cat waits", "it eats"], "trg": [target("cat", "dog") | {"type": "f"}]}
    dog = {"src": ["the dog waits", "it eats"], "trg": target("dog", "cat")}
    return {"1": cat, "2": {"type": "\x1b[31m", "examples": [dog]}}


def test_only_a_model_with_context_beats_chance(nmtkit, folder, trained_model):
    Path("set.json").write_text("\ufeff" + json.dumps(contrasts(), indent=1), newline="\r\n")
    shown = nmtkit("score", "-m", folder / "run", "--contrastive=set.json")
    assert shown.lines[0].split() == ["Accuracy", "100.0%", "2", "of", "2"]
    assert "\x1b" not in shown.stdout
    found = json.loads(
        nmtkit("score", "-m", trained_model, "--contrastive=set.json", "--json").stdout
    )
    assert (found["accuracy"], found["groups"]["f"]["total"]) == (50, 1)


@pytest.mark.parametrize("name", ["anaphora", "lexical-choice"])
def test_the_published_sets_give_half_without_context(nmtkit, real_data, t5_small, name):
    options = "-t", "fr", "--json", "--contrastive", real_data / f"discourse/{name}.json"
    found = json.loads(nmtkit("score", "-m", t5_small, *options).stdout)
    assert (found["right"], found["total"]) == (100, 200)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tb", "is not JSON"),
        ("[]", "not an object"),
        ('{"7": {"src": ["a"], "trg": [{"correct": ["b"]}]}}', "example '7'"),
        (
            '{"7": {"src": ["a"], "trg": {"correct": ["b", "c"], "incorrect": ["d"]}}}',
            "example '7'",
        ),
        ('{"7": {"src": "a", "trg": {"correct": "b", "incorrect": "d"}}}', "example '7'"),
    ],
)
def test_a_broken_set_is_explained(nmtkit, trained_model, content, message):
    Path("set.json").write_text(content)
    assert (
        message in nmtkit("score", "-m", trained_model, "--contrastive=set.json", fails=True).stderr
    )
