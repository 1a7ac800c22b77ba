"""One model for several pairs, on made-up text that translates word for word."""

import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from nmtkit import Translator
from nmtkit.data.batches import Batches, Position, with_denoising
from nmtkit.data.manifest import DataFolder
from nmtkit.data.shards import TokenStream
from nmtkit.errors import NmtkitError
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.text.sentences import sentence_ranges

WORDS = {
    "en": ["one", "two", "three", "four", "five", "six", "seven", "eight"],
    "de": ["eins", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht"],
    "fr": ["un", "deux", "trois", "quatre", "cinq", "sixe", "sept", "huit"],
}
PAIRS = "en-de,de-en,en-fr,fr-en"


def text(language, count, seed):
    draw = random.Random(seed)
    return [" ".join(draw.sample(WORDS[language], draw.randint(3, 6))) for _ in range(count)]


def write(prefix, languages, count, seed=0):
    for language in languages:
        Path(f"{prefix}.{language}").write_text("\n".join(text(language, count, seed)) + "\n")


def decoded(data, corpus, split="train"):
    sides = zip(data.tokenizers, corpus.splits[split].streams.values(), strict=True)
    return list(zip(*(tokenizer.decode(stream) for tokenizer, stream in sides), strict=True))


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def folder(nmtkit, train_small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("languages")
    write(folder / "train", WORDS, 3000)
    write(folder / "valid", WORDS, 20, seed=1)
    splits = [f"--trainpref={folder}/train", f"--validpref={folder}/valid"]
    nmtkit("preprocess", "--pairs", PAIRS, *splits, "--destdir", folder / "data", "--threads", 1)
    (folder / "log").write_text(train_small(folder / "data", folder / "run", updates=500).stderr)
    return folder


@pytest.fixture
def translate(nmtkit, folder):
    def run(*options, lines=(), **keywords):
        stdin = "".join(f"{line}\n" for line in lines)
        return nmtkit("translate", "-m", folder / "run", *options, stdin=stdin, **keywords)

    return run


def test_training_reports_each_pair(folder):
    last = json.loads((folder / "run/metrics.jsonl").read_text().splitlines()[-1])
    scores = [last[f"valid_bleu_{pair}"] for pair in PAIRS.split(",")]
    assert min(scores) > 95
    assert last["valid_bleu"] == pytest.approx(np.mean(scores), abs=0.02)
    assert "en-de (25%), de-en (25%)" in (log := (folder / "log").read_text())
    assert f"fr-en {scores[-1]:.1f})" in log


@pytest.mark.parametrize("pair", PAIRS.split(","))
def test_the_target_alone_chooses_the_direction(translate, pair):
    source, target = pair.split("-")
    assert translate("-t", target, lines=text(source, 5, 2)).lines == text(target, 5, 2)


def test_a_tag_chooses_the_target_of_its_line(translate):
    lines = [">>fr<< one two three", ">>de<<one two three", "", ">>fr<<", ">>deu<<\tone two three"]
    expected = ["un deux trois", "eins zwei drei", "", "", "eins zwei drei"]
    assert translate(lines=lines).lines == expected
    assert translate("-t", "de", lines=[*lines, "six one two"]).lines == [
        *expected,
        "sechs eins zwei",
    ]


@pytest.mark.parametrize("line", ["one two", ">>es<< one two", ">>De<< one", " one >>fr<< two"])
def test_a_line_with_no_target_is_named_before_anything_is_written(translate, line):
    Path("in").write_text(">>fr<< one\n" * 300 + line)
    said = translate("-i", "in", "-o", "out", fails=True).stderr
    assert "Line 301" in said
    assert "-t" in said
    assert [path.name for path in Path().iterdir()] == ["in"]


def test_a_tag_is_text_for_a_model_that_lacks_the_choice(folder, trained_model):
    def tokens(model, line, **options):
        [[best]] = Translator(model, raw=True, min_len=900, max_len_a=1, **options).stream([line])
        return best.log_prob

    for model, tag in [(trained_model, ">>de<<"), (folder / "run", ">>es<<")]:
        assert tokens(model, f"{tag} one", target_lang="de") != tokens(
            model, "one", target_lang="de"
        )


def test_a_pair_never_seen_is_translated_directly_or_through_a_pivot(translate):
    german, french = text("de", 300, 3), text("fr", 300, 3)
    direct = translate("-s", "de", "-t", "fr", lines=german)
    assert "zero-shot" in direct.stderr
    assert {word for line in direct.lines for word in line.split()} <= set(WORDS["fr"])
    english = translate("-t", "en", lines=["", *german]).lines
    pivoted = translate("-s", "de", "-t", "fr", "--pivot", "en", lines=["", *german]).lines
    assert pivoted == translate("-t", "fr", lines=english).lines
    assert sum(map(str.__eq__, pivoted[1:], french)) > 290
    assert translate("--pivot", "en", lines=[f">>fr<< {german[0]}"]).lines == pivoted[1:2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("-t", "es"), "translates en-de, de-en, en-fr, fr-en, not *-es"),
        (("-s", "de", "-t", "de"), "not de-de"),
        (("-t", "fr", "--pivot", "es"), "not *-es"),
        (("-t", "en", "--pivot", "en"), "not en-en"),
        (("-t", "fr", "--pivot", "en", "--print-alignment"), "With --pivot"),
    ],
)
def test_what_the_model_cannot_do_is_refused(translate, options, message):
    assert message in translate(*options, fails=True).stderr


def test_a_split_is_chosen_by_its_languages(translate, folder):
    split = folder / "data", "--gen-subset", "valid"
    assert translate(*split, "-s", "fr").lines == text("en", 20, 1)
    assert "Choose one with -s and -t" in translate(*split, "-s", "en", fails=True).stderr


def test_translation_scores_are_the_models_scores(nmtkit, folder):
    write("some", WORDS, 3, seed=4)
    found = Translator(folder / "run", target_lang="fr").stream(text("en", 3, 4))
    rows = nmtkit("score", "-m", folder / "run", "-t", "fr", "--source=some.en", "-i", "some.fr")
    forced = [float(row.split()[0]) for row in rows.lines]
    assert [best.log_prob for best, *_ in found] == pytest.approx(forced, abs=2e-3)


def test_fine_tuning_keeps_old_tags_and_adds_new_ones(nmtkit, folder):
    write("more", WORDS, 100)
    Path("more.nl").write_text(Path("more.de").read_text())
    nmtkit("preprocess", "--pairs=en-fr,en-nl", "--trainpref=more", "--bpe", folder / "run")
    nmtkit("train", "--finetune-from-model", folder / "run", "--max-update=2", "--threads=1")
    assert Checkpoint.load(Path("checkpoints/last")).tags == (
        ">>de<<",
        ">>en<<",
        ">>fr<<",
        ">>nl<<",
    )
    assert Translator("checkpoints").translate([">>fr<< one two three"]) == ["un deux trois"]
    with pytest.raises(NmtkitError, match="not \\*-de"):
        Translator("checkpoints", target_lang="de")


@pytest.mark.parametrize(
    ("pairs", "starts"), [("it-de", [">>de<<"]), ("en:de-CH,en:de", [">>de-CH<<", ">>de<<"])]
)
def test_fine_tuning_asks_for_each_target_by_its_own_tag(nmtkit, folder, pairs, starts):
    write("more", WORDS, 100)
    for new, old in {"it": "fr", "de-CH": "de"}.items():
        Path(f"more.{new}").write_text(Path(f"more.{old}").read_text())
    nmtkit("preprocess", "--pairs", pairs, "--trainpref=more", "--bpe", folder / "run")
    nmtkit("train", "--finetune-from-model", folder / "run", "--max-update=1", "--threads=1")
    model = Checkpoint.load(Path("checkpoints/last"))
    assert [each.start for each in model.directions] == starts
    assert len({model.input_format(each).start_id for each in model.directions}) == len(starts)


def test_without_a_source_no_languages_abbreviation_ends_a_sentence():
    line = "Eine Frau bzw. Mutter geht. Sie lacht."
    assert len(list(sentence_ranges(line, ["en"]))) == 3
    assert list(sentence_ranges(line, ["en", "de"])) == list(sentence_ranges(line, ["de"]))


def test_export_checks_a_target_with_several_sources(nmtkit, folder):
    options = "-t", "en", "--source", folder / "valid.de", "-r", folder / "valid.en"
    exported = nmtkit("export", "-m", folder / "run", "-o", "small", *options)
    assert "BLEU goes from" in exported.stdout


def test_denoising_replaces_its_share_of_sources_by_damaged_targets():
    sentences = [np.array([*range(100 + n, 110 + n), 1]) for n in range(0, 20_000, 10)]
    target = TokenStream(np.concatenate(sentences), np.arange(2001) * 11)
    source = TokenStream(np.tile([5, 1], 2000), np.arange(2001) * 2)
    mixed = with_denoising(source, target, 0.25, np.random.default_rng(0))
    damaged = [(mixed[n], target[n]) for n in range(2000) if mixed[n].tolist() != [5, 1]]
    assert len(mixed) == 2000
    assert len(damaged) == pytest.approx(500, rel=0.1)
    assert all(np.flatnonzero(own == 1).tolist() == [len(own) - 1] for own, _ in damaged)
    intact = np.mean([np.isin(whole[:-1], own).mean() for own, whole in damaged])
    assert intact == pytest.approx(0.85 * 0.9, abs=0.02)


def test_ctranslate2_gets_the_tags(nmtkit, folder):
    ctranslate2 = pytest.importorskip("ctranslate2")
    nmtkit("export", "-m", folder / "run", "-o", "ct2", "--format=ctranslate2")
    usage = json.loads(Path("ct2/nmtkit.json").read_text())
    around, tokenizer = usage["directions"]["en-fr"], DataFolder.open(folder / "data").tokenizers[0]
    pieces = tokenizer.pieces()
    source = [*(pieces[token] for token in tokenizer.encode(["one two three"])[0]), "</s>"]
    [result] = ctranslate2.Translator("ct2").translate_batch(
        [around["source_prefix"] + source], [around["target_prefix"]]
    )
    assert "".join(result.hypotheses[0]).replace("▁", " ") == " un deux trois"


def test_files_may_be_named_for_their_pair_in_either_order(nmtkit):
    write("train.en-de", ["en", "de"], 30, seed=5)
    rows = list(zip(text("fr", 20, 6), text("en", 20, 6), strict=True))
    Path("train.fr-en.tsv").write_text("".join(f"{fr}\t{en}\n" for fr, en in rows))
    nmtkit("preprocess", "--pairs", PAIRS, "--trainpref=train", "--holdout=0")
    data = DataFolder.open(Path("data-bin"))
    german = list(zip(text("de", 30, 5), text("en", 30, 5), strict=True))
    into_english = {"de": german, "fr": rows}
    for corpus in data.corpora:
        expected = into_english.get(corpus.source_lang)
        reverse = [pair[::-1] for pair in into_english.get(corpus.target_lang, ())]
        assert decoded(data, corpus) == (expected or reverse)


def test_a_table_of_several_languages_needs_headings(nmtkit):
    rows = ["\t".join(row) for row in zip(*(text(each, 30, 0) for each in WORDS), strict=True)]
    options = "preprocess", "--pairs=fr-en,en-de", "--trainpref=all.tsv", "--holdout=0"
    Path("all.tsv").write_text("\n".join(rows))
    assert "no columns headed fr and en" in nmtkit(*options, fails=True).stderr
    Path("all.tsv").write_text("\n".join(["en\tde\tfr", *rows]))
    nmtkit(*options)
    data = DataFolder.open(Path("data-bin"))
    assert decoded(data, data.corpora[0])[0] == (text("fr", 1, 0)[0], text("en", 1, 0)[0])


def test_no_held_out_sentence_is_trained_on_in_any_direction(nmtkit):
    write("train", WORDS, 400)
    nmtkit("preprocess", "--pairs", PAIRS, "--trainpref=train")
    data = DataFolder.open(Path("data-bin"))
    seen, held_out = (
        {line for corpus in data.corpora for pair in decoded(data, corpus, split) for line in pair}
        for split in ("train", "valid")
    )
    assert len(held_out) >= 10
    assert seen.isdisjoint(held_out)


@pytest.mark.parametrize(("temperature", "share"), [(1, 1 / 17), (2, 1 / 5), (np.inf, 1 / 2)])
def test_pairs_are_drawn_by_temperature(nmtkit, temperature, share):
    write("big", ["en", "de"], 1600)
    write("small", ["en", "fr"], 100)
    options = "--pairs=en-de,en-fr", "--trainpref=big", "--trainpref=small", "--holdout=0"
    assert "small has no text for en-de" in nmtkit("preprocess", *options).stderr
    corpora = DataFolder.open(Path("data-bin")).corpora
    batches, position = Batches(corpora, 10**6, 99, 1, temperature=temperature), Position()
    drawn, epochs = Counter(), 0
    while epochs < 2:
        batch, position, epochs = batches.take(position)
        drawn.update(batch.corpora[batch.indices].tolist())
    assert drawn[1] / drawn.total() == pytest.approx(share, rel=0.05)
    assert drawn.total() == pytest.approx(1700 * epochs, rel=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--pairs=en-de", "-s", "en"), "or --pairs in their place"),
        (("-s", "en"), "Give both -s and -t"),
        (("--pairs=en-pt-BR",), "en:pt-BR"),
        (("--pairs=en-de,en-es",), "Cannot find train.es"),
        (("--pairs=en-de,en-fr", "--trainpref=trian"), "Cannot find trian.en"),
        (("--pairs=en-de,de-en", "--tokenizer=moses"), "one language pair only"),
    ],
)
def test_mistaken_pairs_are_explained(nmtkit, options, message):
    write("train", WORDS, 30)
    assert message in nmtkit("preprocess", "--trainpref=train", *options, fails=True).stderr
