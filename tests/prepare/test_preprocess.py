import json
import shutil
import unicodedata
from pathlib import Path

import pytest
from xopen import xopen

from nmtkit import parallel as workers
from nmtkit.data.manifest import DataFolder
from nmtkit.errors import NmtkitError
from nmtkit.prepare.destination import replacing
from nmtkit.prepare.preprocess import Preprocessor
from nmtkit.text.lines import read_parallel


@pytest.fixture
def pairs(corpus):
    return list(read_parallel([corpus / "train.en", corpus / "train.de"]))[:300]


@pytest.fixture
def preprocess(nmtkit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*options, **keywords):
        usual = ["-s", "en", "-t", "de", "--threads", 1, "--json"]
        usual += [] if "--trainpref" in options else ["--trainpref", "train"]
        return nmtkit("preprocess", *usual, *options, **keywords)

    return run


def save(prefix, pairs, suffix="", line_end="\n", encoding="utf-8"):
    for column, language in enumerate(("en", "de")):
        with xopen(f"{prefix}.{language}{suffix}", "wb", threads=0) as file:
            file.write(line_end.join(pair[column] for pair in pairs).encode(encoding))


def stored(split, folder="data-bin"):
    data = DataFolder.open(Path(folder))
    streams = data.corpora[0].splits[split].streams.values()
    sides = []
    for tokenizer, stream in zip(data.tokenizers, streams, strict=True):
        assert all(ids[-1] == tokenizer.end_id not in ids[:-1] for ids in stream)
        sides.append(tokenizer.decode(stream))
    return list(zip(*sides, strict=True))


def contents(folder="data-bin"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_only_training_pairs_are_dropped_and_the_report_says_why(preprocess, pairs):
    source, target = pairs[0]
    long = " ".join([source] * 90), " ".join([target] * 90)
    bad = [("", target), (source, " "), long, (source, " ".join([target] * 8))]
    save("train", pairs + bad)
    save("bad", bad)
    outcome = preprocess("--validpref", "bad", "--testpref", "bad")
    assert json.loads(outcome.stdout)["dropped"] == {"empty": 2, "too_long": 1, "mismatched": 1}
    assert "2 training pairs with an empty side, first at pair 301" in outcome.stderr
    assert stored("train") == pairs
    assert stored("valid") == stored("test") == [(a.strip(), b.strip()) for a, b in bad]
    valid = DataFolder.open(Path("data-bin")).corpora[0].splits["valid"]
    assert list(zip(valid.text("source"), valid.text("target"), strict=True)) == bad


def test_the_ratio_is_relative_to_the_language_pair(preprocess, pairs):
    terse = [(source, "語" * (len(source) // 6)) for source, _ in pairs]
    save("train", [*terse, (pairs[0][0], "語" * 2 * len(pairs[0][0]))])
    preprocess("--model-type", "char", "--holdout", 0)
    assert stored("train") == terse


def test_without_validation_text_some_is_held_out_with_its_repeats(preprocess, pairs):
    save("train", pairs * 2)
    assert "30 training pairs are held out" in preprocess().stderr
    valid = stored("valid")
    assert len(set(valid)) == 30 and set(valid) <= set(pairs)
    assert stored("train") == [pair for pair in pairs * 2 if pair[0] not in dict(valid)]


def test_one_pair_is_a_corpus(preprocess):
    save("train", [("yes", "ja")])
    assert "will not be validated" in preprocess().stderr
    assert stored("train") == [("yes", "ja")]


def test_every_form_of_the_text_gives_the_same_folder(preprocess, pairs):
    save("train", pairs)
    preprocess()
    for suffix in (".gz", ".xz", ".zst"):
        save(suffix[1:], pairs, suffix)
    decomposed = [[unicodedata.normalize("NFD", side) for side in pair] for pair in pairs]
    save("windows", decomposed, line_end="\r\n", encoding="utf-8-sig")
    save("wide", pairs, encoding="utf-16")
    table = "".join(f"{source}\t{target}\n" for source, target in pairs)
    Path("plain.tsv").write_text(table, "utf-8")
    rows = "".join(f"7\t{target}\t{source}\n" for source, target in pairs)
    Path("headed.tsv").write_text("id\tDE\tEN\n" + rows, "utf-8")
    for form in (
        "gz",
        "xz",
        "zst",
        "windows",
        "wide --encoding utf-16",
        "plain",
        "headed.tsv",
        "-",
    ):
        preprocess("--destdir", "other", "--trainpref", *form.split(), stdin=table)
        assert contents("other") == contents(), form


@pytest.mark.parametrize(
    "table",
    [
        '"Go."\tSag "ja"\n',
        '"""Go."""\t"Sag ""ja"""\t\n',
        'A title\n\n"de"\t"en"\n"Sag ""ja"""\t"""Go."""\n',
    ],
)
def test_a_spreadsheets_quotes_go_and_those_of_speech_stay(preprocess, table):
    Path("train.tsv").write_text(table)
    preprocess()
    assert stored("train") == [('"Go."', 'Sag "ja"')]


def test_processes_give_the_same_folder(preprocess, pairs, monkeypatch):
    save("train", pairs)
    preprocess()
    monkeypatch.setattr(workers, "BLOCK_SIZE", 16)
    preprocess("--threads", 2, "--destdir", "other")
    assert contents("other") == contents()


def test_a_given_vocabulary_is_used(nmtkit, preprocess, pairs):
    save("train", pairs)
    nmtkit("train-bpe", "train.en", "--model-type", "unigram", "--threads", 1)
    preprocess("--bpe", "bpe.model", "--holdout", 0)
    assert contents()["tokenizer.model"] == Path("bpe.model").read_bytes()
    assert stored("train") == pairs


def test_moses_and_truecasing_are_remembered_and_undone(preprocess):
    pair = "The dog, Rex, isn't in the US & sees us.", "Der Hund (der Rex heißt) bellt!"
    save("train", [pair, ("Rex is <here>.", "Rex ist da.")])
    preprocess("--tokenizer", "moses", "--truecase")
    source, target = DataFolder.open(Path("data-bin")).tokenizers
    assert source.prepare([pair[0]]) == ["the dog , Rex , isn 't in the US & sees us ."]
    assert target.prepare(["Der Hund.", "Rex."]) == ["der Hund .", "Rex ."]
    assert stored("train")[0] == pair


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"train.en": "a\nb\nc\n", "train.de": "a\n"}, [], "train.en has 3, train.de has 1"),
        ({"train.en": "a\n"}, [], "Cannot find train.de"),
        ({"a.en": "a\n", "a.de": "b\n"}, ["--trainpref", "a.en"], "the prefix alone: a\n"),
        ({"a.en.gz": "", "a.de.gz": ""}, ["--trainpref", "a.de.gz"], "the prefix alone: a\n"),
        ({"train.en": "", "train.de": ""}, [], "No pair in train.en and train.de"),
        ({"train.tsv": "a\tb\n1\ta\tb\n"}, [], "train.tsv, line 2: expected 2"),
        ({"train.tsv": "a\tb\n", "v.tsv": ""}, ["--validpref", "v"], "no lines in v.tsv"),
        ({"train.tsv": "a b\tb c\n"}, ["--max-length", 1], "No training pair is left"),
        ({"train.tsv": "a\tb\n"}, ["--bpe", "train.tsv"], "not a SentencePiece model"),
        ({"train.tsv": "a\tb\n"}, ["--destdir", "train.tsv"], "is a file"),
        ({"train.tsv": "a\tb\n", "manifest.json": "{}"}, ["--destdir", "."], "be overwritten"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(preprocess, files, options, message):
    for name, text in files.items():
        Path(name).write_text(text)
    assert message in preprocess(*options, fails=True).stderr
    assert contents(".") == {name: text.encode() for name, text in files.items()}


def test_running_again_replaces_only_the_data(preprocess, pairs):
    save("train", pairs)
    preprocess("--testpref", "train")
    with_test = DataFolder.open(Path("data-bin")).fingerprint
    Path("data-bin/notes.txt").write_text("mine")
    preprocess()
    preprocess("--destdir", "fresh")
    assert contents() == contents("fresh") | {"notes.txt": b"mine"}
    assert DataFolder.open(Path("data-bin")).fingerprint == with_test

    before = contents(), Path("data-bin").stat().st_mtime_ns
    preprocess("--max-length", 1, fails=True)
    assert (contents(), Path("data-bin").stat().st_mtime_ns) == before


def test_a_replacement_cut_short_is_refused_and_can_be_repeated(preprocess, pairs):
    save("train", pairs)
    preprocess()
    replace = Path.replace

    def interrupted(path, target):
        if target.name.endswith("target.ids"):
            raise KeyboardInterrupt
        return replace(path, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", interrupted)
        preprocess("--holdout", 0, fails=True)
    with pytest.raises(NmtkitError, match="being replaced"):
        stored("train")
    preprocess("--holdout", 0)
    assert stored("train") == pairs


def test_multi30k_gets_the_usual_vocabulary(preprocess, real_data):
    outcome = preprocess("--trainpref", real_data / "multi30k/train")
    report = json.loads(outcome.stdout)
    assert report["vocab_size"] == 8000
    assert sum(report["dropped"].values()) < 10


def test_a_folder_that_cannot_be_touched_does_not_hide_the_mistake(preprocess, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    save("train", [("a b", "b c")])
    Path("data-bin").mkdir()
    monkeypatch.setattr("os.utime", refuse)
    assert "No training pair is left" in preprocess("--max-length", 1, fails=True).stderr


def test_each_validation_and_test_set_is_kept(preprocess, nmtkit, pairs, untrained_model):
    sets = {"valid": pairs[:2], "valid1": pairs[2:5], "test": pairs[5:6], "test1": pairs[6:10]}
    save("train", pairs[10:])
    for name, rows in sets.items():
        save(f"my-{name}", rows)
    preprocess("--validpref=my-valid", "--destdir=one")
    report = json.loads(preprocess(*(f"--{name.strip('1')}pref=my-{name}" for name in sets)).stdout)
    assert {name: stored(name) for name in sets} == sets
    assert list(report["splits"]) == ["train", *sets]
    data = DataFolder.open(Path("data-bin"))
    names = {key: split.name for key, split in data.corpora[0].validation_sets.items()}
    assert names == {"valid": "my-valid", "valid1": "my-valid1"}
    assert data.fingerprint == DataFolder.open(Path("one")).fingerprint

    translate = "translate", "data-bin", "-m", untrained_model, "--format=jsonl", "--max-len-b=1"
    lines = nmtkit(*translate, "--gen-subset=valid1").lines
    assert [json.loads(line)["source"] for line in lines] == [pair[0] for pair in sets["valid1"]]
    for absent in "valid2", "train":
        said = nmtkit(*translate, "--gen-subset", absent, fails=True).stderr
        assert "valid or valid1 or test or test1" in said


def test_a_further_set_may_lack_a_language_pair_but_not_all(nmtkit, pairs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("train", pairs)
    save("news", pairs[:3])
    Path("train.fr").write_bytes(Path("train.de").read_bytes())
    usual = "preprocess", "--pairs=en-de,en-fr", "--trainpref=train", "--validpref=train"
    assert "news has no text for en-fr" in nmtkit(*usual, "--validpref=news").stderr
    corpora = DataFolder.open(Path("data-bin")).corpora
    assert [list(each.validation_sets) for each in corpora] == [["valid", "valid1"], ["valid"]]
    assert "Cannot find nwes.en" in nmtkit(*usual, "--validpref=nwes", fails=True).stderr


@pytest.mark.parametrize("change", [lambda rows: rows[:100], lambda rows: rows[::-1]])
def test_text_that_changes_between_the_passes_is_an_error(preprocess, pairs, monkeypatch, change):
    save("train", pairs)
    fit = Preprocessor._fit

    def change_and_fit(*arguments):
        save("train", change(pairs))
        return fit(*arguments)

    monkeypatch.setattr(Preprocessor, "_fit", change_and_fit)
    assert "train.en or train.de changed while it was read" in preprocess(fails=True).stderr
    assert set(contents(".")) == {"train.en", "train.de"}


def test_a_second_job_on_one_folder_is_refused(preprocess, pairs):
    save("train", pairs)
    for _ in "new", "replaced":
        with replacing(Path("data-bin")) as folder:
            assert "Another nmtkit is writing data-bin" in preprocess(fails=True).stderr
            preprocess("--destdir=other")
            shutil.copytree("other", folder, dirs_exist_ok=True)
        assert contents() == contents("other")


def test_what_a_killed_job_left_is_removed(preprocess, pairs):
    save("train", pairs)
    for workspace in Path(".partial-data-bin"), Path("data-bin/.partial-preprocess"):
        (workspace / "1234").mkdir(parents=True)
        preprocess()
        assert not workspace.exists()
