"""Word-level and character-level models, on a made-up language that reverses the word order."""

import random
import re
import unicodedata
from functools import cache

import pytest

from nmtkit import NmtkitError, Translator

WORDS = {
    "cat": "Katze",
    "dog": "Hund",
    "red": "rot",
    "old": "alt",
    "sees": "sieht",
    "runs": "rennt",
    "here": "hier",
    "with": "mit",
}
TRANSFORMER = "transformer-tiny"
SIZES = {
    TRANSFORMER: ("--encoder-layers=2", "--decoder-layers=2", "--feed-forward-width=128"),
    "rnnsearch": ("--embedding-width=64",),
    "rnnencdec": ("--embedding-width=64",),
}
SOURCE, TARGET = "cat Hal sees old Kurt dog", "Hund Kurt alt sieht Hal Katze"


@pytest.fixture(scope="module")
def train(nmtkit, tmp_path_factory):
    folder, draw = tmp_path_factory.mktemp("words"), random.Random(0)
    with (folder / "train.tsv").open("w") as file:
        for line in range(3000):
            pairs = draw.sample(sorted(WORDS.items()), draw.randint(2, 5))
            for name in range(draw.randint(0, 2)):
                pairs.insert(draw.randint(0, len(pairs)), (f"s{line}n{name}", f"t{line}n{name}"))
            sources, targets = zip(*pairs, strict=True)
            print(" ".join(sources), " ".join(reversed(targets)), sep="\t", file=file)

    @cache
    def model(arch, *flags):
        place = tmp_path_factory.mktemp("model")
        corpus = "-s", "en", "-t", "de", "--trainpref", folder / "train", "--holdout", 0
        vocabulary = "--model-type=word", *flags
        nmtkit("preprocess", *corpus, *vocabulary, "--destdir", place / "data", "--threads", 1)
        nmtkit(
            *("train", place / "data", "--save-dir", place / "run", "--arch", arch, *SIZES[arch]),
            *("--width", 64, "--max-tokens", 256, "--max-update", 400, "--threads", 1),
        )
        return place / "run"

    return model


@pytest.fixture(scope="module")
def translate(nmtkit, train):
    return lambda *flags, **how: nmtkit("translate", "-m", train(TRANSFORMER), *flags, **how)


@pytest.mark.parametrize("arch", [TRANSFORMER, "rnnsearch"])
@pytest.mark.parametrize("options", [{}, {"raw": True}, {"precision": "fp32", "nbest": 2}])
def test_an_unknown_word_is_the_one_attended_to(train, arch, options):
    assert Translator(train(arch), **options).translate([SOURCE]) == [TARGET]


def test_the_token_can_be_kept_or_avoided(translate):
    assert translate("--replace-unk", stdin=SOURCE).lines == [TARGET]
    assert translate("--unk=keep", stdin=SOURCE).lines == ["Hund <unk> alt sieht <unk> Katze"]
    assert set(translate("--unk=avoid", stdin=SOURCE).stdout.split()) <= {*WORDS, *WORDS.values()}


@pytest.mark.parametrize("separator", ["\t", " "])
def test_a_dictionary_gives_the_first_translation_of_what_it_lists(translate, tmp_path, separator):
    entries = "\ufeffhal=Zäh\r\n\r\nhal=Other\r\ncat=Kater".replace("=", separator)
    (path := tmp_path / "dictionary").write_text(unicodedata.normalize("NFD", entries), "utf-8")
    outcome = translate("--replace-unk", path, "--raw", stdin=SOURCE.replace("Hal", "(Hal),"))
    assert outcome.lines == [TARGET.replace("Hal", "(Zäh),")]


def test_mistakes_with_a_dictionary(translate, tmp_path, untrained_model):
    (path := tmp_path / "dictionary").write_text("a b\n")
    flags = "--replace-unk", path
    assert "not both" in translate(*flags, "--unk=keep", fails=True).stderr
    assert "also an input" in translate(*flags, "-o", path, fails=True).stderr
    path.write_text("a b\nnew york New York\n")
    assert "line 2: expected" in translate(*flags, fails=True).stderr
    with pytest.raises(NmtkitError, match="use --glossary"):
        Translator(untrained_model, replace_unk={"a": "b"})


def test_prefixes_terms_and_tags_may_hold_unknown_words(translate, train, tmp_path):
    (path := tmp_path / "prefixes").write_text("Hund Kurtis\n")
    prefixed = translate("--prefix-file", path, stdin=SOURCE)
    assert prefixed.lines == [TARGET.replace("Kurt", "Kurtis")]
    translator = Translator(train(TRANSFORMER), glossary={"Hal": "Zett"})
    [text] = translator.translate([SOURCE.replace("Kurt", "<b>{name}</b>")])
    assert text == "Hund <b>{name}</b> alt sieht Zett Katze"


def test_moses_says_what_a_word_is(train):
    translator = Translator(train(TRANSFORMER, "--tokenizer=moses"), raw=True)
    assert "Hal" in translator.translate(["cat Hal, dog"])[0].split()


def test_a_model_without_attention_loses_nothing(train):
    model = train("rnnencdec")
    assert Translator(model).translate(["cat Hal dog"]) == ["Hund Hal Katze"]
    [text] = Translator(model, glossary={"cat": "Mieze"}).translate(["cat <b>red</b> dog"])
    assert re.fullmatch(".*<b>.*rot.*</b>.*", text)
    assert sorted(re.sub("</?b>", "", text).split()) == ["Hund", "Katze", "Mieze", "rot"]
    with pytest.raises(NmtkitError, match="no attention"):
        Translator(model, print_alignment=True)


def test_an_ensemble_reads_the_member_that_attends(train):
    translator = Translator([train("rnnencdec"), train(TRANSFORMER)], print_alignment=True)
    [[translation]] = translator.stream([SOURCE])
    assert translation.text == TARGET and (1, 4) in translation.links


def test_a_character_model_spells_its_words(train):
    translator = Translator(train(TRANSFORMER, "--model-type=char"))
    assert sorted(translator.translate(["cat dog"])[0].split()) == ["Hund", "Katze"]
