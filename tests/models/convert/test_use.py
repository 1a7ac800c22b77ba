"""Choosing a published model's languages, and fine-tuning it."""

import json
import re
import shutil
import tarfile
from types import SimpleNamespace

import pytest

from nmtkit import NmtkitError, Translator
from nmtkit.models.loading import load_model
from nmtkit.text.alphabet import Alphabet
from nmtkit.text.languages import is_unspaced
from nmtkit.text.tokenizer import IdMap, MappedTokenizer, Tokenizers
from nmtkit.translate.segmentation import SentenceSplitter
from nmtkit.translate.segments import Segment


@pytest.mark.parametrize(
    ("kind", "source", "target", "expected"),
    [
        ("OPUS-MT", None, None, ("en", "de", "", "")),
        ("OPUS-MT", "eng", "de-DE", ("en", "de", "", "")),
        ("OPUS-MT", "en-GB", "de-CH", ("en", "de", "", "")),
        ("NLLB", "pt-PT", "zh-HK", ("pt", "zh-Hant", "por_Latn", "zho_Hant")),
        ("OPUS-MT with tags", "fr", "nl", ("fr", "nl", ">>nld<<", "")),
        ("OPUS-MT with tags", None, "ltz", ("mul", "lb", ">>ltz<<", "")),
        ("M2M100", "zu", "af", ("zu", "af", "__zu__", "__af__")),
        ("M2M100", None, "tl", ("en", "fil", "__en__", "__tl__")),
        ("NLLB", "fra_Latn", "zh", ("fr", "zh-Hans", "fra_Latn", "zho_Hans")),
        ("NLLB", "ko", "zh-TW", ("ko-Hang", "zh-Hant", "kor_Hang", "zho_Hant")),
        ("NLLB", "aka_Latn", "twi_Latn", ("ak-Latn", "twi_Latn", "aka_Latn", "twi_Latn")),
        ("NLLB", "ak", "tw", ("ak-Latn", "twi_Latn", "aka_Latn", "twi_Latn")),
        ("NLLB", "ps", "ff", ("pbt-Arab", "fuv-Latn", "pbt_Arab", "fuv_Latn")),
        ("NLLB", "ff", "qu", ("fuv-Latn", "quy-Latn", "fuv_Latn", "quy_Latn")),
        ("M2M100", "zh-TW", "nso", ("zh", "nso", "__zh__", "__ns__")),
        ("T5 1.1 with tags", "it", "fr", ("it", "fr", "<2fr>", "")),
    ],
)
def test_a_language_is_found_under_any_of_its_codes(build, kind, source, target, expected):
    assert load_model(build(kind).folder).direction(source, target) == expected


def test_each_of_nllbs_own_codes_gives_its_tag(build):
    model = load_model(build("NLLB").folder)
    assert len(model.languages) == 202
    assert all(model.direction(tag, tag).start == tag for tag in model.languages.values())
    assert is_unspaced(model.direction("en", "jpn_Jpan").target)
    assert not is_unspaced(model.direction("en", "kmb_Latn").target)


@pytest.mark.parametrize(
    ("kind", "source", "target", "message"),
    [
        ("OPUS-MT", "de", "en", "translates en-de, not de-en"),
        ("OPUS-MT with tags", None, None, "mul-de, .*Choose the target with -t"),
        ("OPUS-MT with tags", None, "fr", "mul-nl.*, not [*]-fr"),
        ("M2M100", "en", "tlh", r"100 languages \(af, am, .*, zu\), and not tlh"),
        ("M2M100", "en", "zh-TW", "and not zh-TW"),
        ("M2M100", "en", "sr-Latn", "and not sr-Latn"),
        ("NLLB", "klingon", "de", "202 languages .* and not klingon"),
        ("NLLB", None, "en", "with -s"),
        ("NLLB", "de", None, "with -t"),
    ],
)
def test_a_language_that_is_lacking_gets_the_list(build, kind, source, target, message):
    with pytest.raises(NmtkitError, match=message):
        Translator(build(kind).folder, source_lang=source, target_lang=target).translate(["Hello"])


def test_an_assumed_source_language_is_announced(nmtkit, build):
    arguments = "translate", "-m", build("M2M100").folder, "-t", "de", "--threads=1"
    assert nmtkit(*arguments, stdin="A dog.\n").stderr.count("Reading the source as en") == 1
    assert "Reading" not in nmtkit(*arguments, "-s", "fr", stdin="Un chien.\n").stderr


def test_a_tag_in_a_users_text_stays_text(build):
    for kind, tag in ("OPUS-MT with tags", ">>nld<<"), ("NLLB", "deu_Latn"), ("M2M100", "</s>"):
        tokenizer = load_model(build(kind).folder).tokenizers.source
        assert tokenizer.ids.controls[tag] not in tokenizer.encode([f"{tag} A dog {tag}"])[0]


@pytest.fixture(scope="module")
def opus_mt(real_data, tmp_path_factory):
    """The real tokenizers of two models, by name and side."""
    with tarfile.open(real_data / "opus-mt-tokenizers.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("opus-mt"), filter="data")

    def tokenizer(name, side):
        ids = IdMap.of(json.loads((folder / name / "vocab.json").read_text()), re.compile("$^"))
        return MappedTokenizer((folder / name / f"{side}.spm").read_bytes(), ids)

    return tokenizer


@pytest.mark.parametrize(("side", "line"), [("source", "這個鬱龜 Ça"), ("target", "QQ Quebec")])
def test_opus_mt_reads_every_character_of_its_vocabulary(opus_mt, side, line):
    tokenizer = opus_mt("zh-en", side)
    assert not Alphabet(tokenizer).unreadable(line)
    assert tokenizer.decode(tokenizer.encode([line])) == [line]


def test_a_word_with_a_lacking_capital_is_read_and_not_protected(opus_mt):
    tokenizers = Tokenizers(*(opus_mt("tc-big-fr-en", side) for side in Tokenizers._fields))
    model = SimpleNamespace(tokenizers=tokenizers, max_source_length=100)
    [split] = SentenceSplitter(model, ["fr"]).split([Segment("Ça marche très bien.", None)])
    assert [(each.text, each.stand_ins) for each in split.sentences] == [
        ("ça marche très bien.", ())
    ]


def test_a_vocabulary_without_the_source_pieces_is_refused(build, tmp_path):
    folder = shutil.copytree(build("Marian with two vocabularies").folder, tmp_path / "model")
    shutil.copy(folder / "target_vocab.json", folder / "vocab.json")
    with pytest.raises(NmtkitError, match="could not read its input"):
        load_model(folder)


def prepare(nmtkit, model, corpus, folder, target="de"):
    text = "--trainpref", corpus / "test", "--validpref", corpus / "test"
    options = "--bpe", model, "--destdir", folder, "--threads=1"
    nmtkit("preprocess", "-s", "en", "-t", target, *text, *options)


def test_fine_tuning_starts_from_the_models_own_scores(nmtkit, published, corpus, tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    prepare(nmtkit, published.folder, corpus, data)
    options = "--max-update=4", "--threads=1", "--precision=fp32", "--log-interval=1"
    start = "--finetune-from-model", published.folder, "--max-tokens=100000"
    nmtkit("train", data, *start, "--save-dir", run, *options)

    def loss(*model):
        text = "--source", corpus / "test.en", "-i", corpus / "test.de", "--precision=fp32"
        scored = json.loads(nmtkit("score", "-m", *model, *text, "--json", "--threads=1").stdout)
        return -scored["log_prob"] / scored["tokens"]

    first, *_, last = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    assert first["loss"] == pytest.approx(loss(published.folder, "-t", "de"), rel=1e-3)
    assert first["loss"] > last["valid_loss"] == pytest.approx(loss(run / "last"), rel=1e-3)


def test_a_model_with_tags_is_not_tuned_on_a_language_without_one(nmtkit, build, corpus, tmp_path):
    for language, own in ("en", "en"), ("tlh", "de"):
        (tmp_path / f"test.{language}").write_bytes((corpus / f"test.{own}").read_bytes())
    prepare(nmtkit, model := build("M2M100").folder, tmp_path, tmp_path / "data", "tlh")
    options = "--finetune-from-model", model, "--save-dir", tmp_path / "run"
    assert "and not tlh" in nmtkit("train", tmp_path / "data", *options, fails=True).stderr


def test_a_folder_is_converted_only_once(nmtkit, published, monkeypatch):
    flags = "-m", published.folder, "-s", "en", "-t", "de", "--format", "jsonl", "--max-len-b", 5

    def translate():
        return nmtkit("translate", *flags, stdin="The dog sleeps.\n").stdout

    monkeypatch.setenv("NMTKIT_PACKED_GB", "0")
    expected = translate()
    monkeypatch.delenv("NMTKIT_PACKED_GB")
    assert translate() == expected
    monkeypatch.delattr("nmtkit.models.loading.import_folder")
    assert translate() == expected
