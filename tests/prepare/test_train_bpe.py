import io
import json

import pytest
from sentencepiece import SentencePieceTrainer

from nmtkit.prepare.sampling import Sample
from nmtkit.text.tokenizer import SentencePieceTokenizer

KANJI = [chr(0x4E00 + n) for n in range(3000)]


@pytest.fixture
def learn(nmtkit, tmp_path):
    def run(text, *options, fails=False):
        model = tmp_path / "bpe.model"
        arguments = ["-", "-o", model, "--json", "--threads", 1, *options]
        outcome = nmtkit("train-bpe", *arguments, stdin=text, fails=fails)
        assert model.exists() != fails
        return (None if fails else SentencePieceTokenizer.from_file(model)), outcome

    return run


@pytest.fixture
def english(corpus):
    return (corpus / "train.en").read_text()


def test_the_size_is_the_one_asked_for(learn, english):
    tokenizer, outcome = learn(english, "--vocab-size", 400)
    assert tokenizer.size == json.loads(outcome.stdout)["vocab_size"] == 400
    assert "shrinks" not in outcome.stderr and "sample" not in outcome.stderr


@pytest.mark.parametrize("model_type", ["bpe", "unigram", "char", "word"])
def test_a_small_corpus_shrinks_the_vocabulary(learn, model_type):
    tokenizer, outcome = learn("a cat\n", "--vocab-size", 8000, "--model-type", model_type)
    assert f"shrinks to {tokenizer.size}" in outcome.stderr
    assert tokenizer.decode(tokenizer.encode(["a cat"])) == ["a cat"]


def test_each_word_seen_once_or_never_is_an_unknown_token(learn):
    tokenizer, _ = learn("a cat </s>\na rare cat\n", "--model-type", "word")
    for ids in tokenizer.encode(["a rare  dog▁s cat </s>"] * 2):
        assert [tokenizer.pieces()[token] for token in ids] == [
            "▁a",
            "<unk>",
            "<unk>",
            "▁cat",
            "<unk>",
        ]


def test_a_large_corpus_is_sampled_from_end_to_end(learn):
    tokenizer, outcome = learn("early\n" * 9000 + "late\n" * 9000, "--sample-mb", 0.01)
    assert "random sample of 1,8" in outcome.stderr and "18,000" in outcome.stderr
    assert {"▁early", "▁late"} <= set(tokenizer.pieces())


def test_the_sample_does_not_depend_on_the_blocks():
    lines = [f"line {n}" for n in range(5000)]
    whole, parts = Sample(0.005), Sample(0.005)
    whole.add(lines)
    for start in range(0, 5000, 70):
        parts.add(lines[start : start + 70])
    assert whole.columns() == parts.columns()
    assert 4990 <= sum(len(line) + 1 for line in whole.columns()[0]) <= 5000


def test_a_large_alphabet_fits_by_default_and_otherwise_the_remedy_works(learn):
    text = "".join(f"{first}{second}\n" for first, second in zip(KANJI, KANJI[::-1], strict=True))
    _, outcome = learn(text, "--vocab-size", 1000, fails=True)
    learn(text, "--vocab-size", outcome.stderr.split("--vocab-size ")[1].split()[0])
    assert set(KANJI) <= set(learn(text)[0].pieces())


def test_rare_characters_give_way_when_space_is_short(learn, english):
    tokenizer, outcome = learn(english * 5 + "".join(KANJI[:150]), "--vocab-size", 400)
    assert tokenizer.size == 400 and "left to bytes" in outcome.stderr


def test_long_lines_are_learned_from(learn):
    tokenizer, _ = learn("paragraph " * 2000 + "x" * 70_000)
    assert "▁paragraph" in tokenizer.pieces()


def test_the_model_does_not_depend_on_the_threads(learn, english):
    assert learn(english)[0].model == learn(english, "--threads", 2)[0].model


def test_bpe_from_counted_words_equals_bpe_from_lines(learn, english):
    ours, _ = learn(english, "--vocab-size", 500)
    SentencePieceTrainer.train(
        sentence_iterator=iter(english.splitlines()),
        model_writer=(written := io.BytesIO()),
        model_type="bpe",
        vocab_size=500,
        byte_fallback=True,
        character_coverage=1.0,
        minloglevel=2,
    )
    assert ours.pieces()[3:] == SentencePieceTokenizer(written.getvalue()).pieces()[3:]


def test_no_text_is_an_error(learn):
    assert "no text in standard input" in learn("\n \n", fails=True)[1].stderr


def test_an_input_is_never_overwritten(nmtkit, tmp_path):
    (path := tmp_path / "train.en").write_text("text\n")
    assert "also an input" in nmtkit("train-bpe", path, "-o", path, fails=True).stderr
    assert path.read_text() == "text\n"


@pytest.mark.parametrize("output", ["train.de", "-", "."])
def test_the_output_is_a_new_file_or_an_older_model(nmtkit, tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.de").write_text("Text\n")
    outcome = nmtkit("train-bpe", "-o", output, "-", stdin="text\n", fails=True)
    assert ("is a folder" if output == "." else "such as bpe.model") in outcome.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["Text\n"]
