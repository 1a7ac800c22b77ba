import gzip
import json
import unicodedata
from importlib.util import find_spec

import pytest
from sacrebleu.metrics import BLEU, CHRF, TER

REFERENCES = ["Der müde Gast sieht die Tür.", "", "Heute kauft sie zwei grüne Äpfel, oder nicht?"]
HYPOTHESES = ["Der müde Gast sah die Tür.", "Hallo", "Heute kauft sie zwei Äpfel, oder nicht?"]
CHINESE = ["今天的天气非常好，我们去公园散步。"], ["今天的天气很好，我们去公园散步。"]
JAPANESE = ["今日はとても良い天気なので散歩します。"], ["今日は良い天気なので散歩します。"]


def text(lines):
    return "".join(f"{line}\n" for line in lines)


@pytest.fixture
def reference(tmp_path):
    path = tmp_path / "ref.de"
    path.write_bytes(text(REFERENCES).encode())
    return path


@pytest.fixture
def scores(nmtkit, tmp_path):
    def run(hypotheses, references, *flags):
        for number, lines in enumerate(references):
            (tmp_path / f"ref{number}").write_bytes(text(lines).encode())
            flags += ("-r", tmp_path / f"ref{number}")
        outcome = nmtkit("score", "--json", *flags, stdin=text(hypotheses))
        return json.loads(outcome.stdout) | {"notices": outcome.stderr}

    return run


def test_prints_bleu_and_chrf_with_signatures(nmtkit, reference):
    outcome = nmtkit("score", "-r", reference, stdin=text(HYPOTHESES))
    for line, metric in zip(outcome.lines, [BLEU(), CHRF()], strict=True):
        expected = metric.corpus_score(HYPOTHESES, [REFERENCES])
        assert line.split()[:3] == [
            expected.name,
            f"{expected.score:.2f}",
            str(metric.get_signature()),
        ]
    [notice] = outcome.stderr.splitlines()
    assert "is blank in 1 of 3 lines" in notice


@pytest.mark.parametrize("threads", [1, 2])
def test_equals_sacrebleu_on_any_number_of_cores(nmtkit_process, corpus, tmp_path, threads):
    lines = (corpus / "train.de").read_text("utf-8").splitlines()[:451]
    hypotheses = [line.replace(" die ", " ").replace("hat", "hatte") for line in lines[:-1]]
    references = [lines[:-1], lines[1:]]
    for name, content in zip("AB", references, strict=True):
        (tmp_path / name).write_bytes(text(content).encode())
    flags = ["-r", "A", "-r", "B", "--json", "--metrics", "bleu,chrf,ter", "--threads", threads]
    found = json.loads(nmtkit_process("score", *flags, stdin=text(hypotheses), cwd=tmp_path).stdout)
    for name, metric in {"bleu": BLEU(), "chrf": CHRF(), "ter": TER()}.items():
        assert found[name] == metric.corpus_score(hypotheses, references).score
        assert found["signatures"][name] == str(metric.get_signature())
    assert found["lines"] == 450


@pytest.mark.parametrize("flags", ["ter,bleu", "ter bleu", "TER --metrics bleu ter"])
def test_spellings_of_metrics(scores, flags):
    found = scores(HYPOTHESES, [REFERENCES], "--metrics", *flags.split())
    assert list(found["signatures"]) == ["ter", "bleu"]


def test_unknown_metric_names_the_known(nmtkit, reference):
    outcome = nmtkit("score", "-r", reference, "--metrics", "bleu,comet", fails=True)
    assert "'comet'" in outcome.stderr
    assert "'chrf'" in outcome.stderr


@pytest.mark.parametrize(
    "save",
    [
        lambda clean: clean.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda clean: clean.rstrip("\n").encode(),
        lambda clean: unicodedata.normalize("NFD", clean).encode(),
        lambda clean: clean.replace("Gast ", "Gast\u2028").encode(),
        lambda clean: gzip.compress(clean.encode()),
    ],
    ids=["windows", "no final newline", "decomposed", "line separator", "compressed"],
)
def test_files_as_people_save_them(nmtkit, reference, tmp_path, save):
    expected = nmtkit("score", "-r", reference, stdin=text(HYPOTHESES)).stdout
    assert nmtkit("score", "-r", reference, stdin=save(text(HYPOTHESES))).stdout == expected
    (tmp_path / "saved").write_bytes(save(text(REFERENCES)))
    assert nmtkit("score", "-r", tmp_path / "saved", stdin=text(HYPOTHESES)).stdout == expected


def test_other_encodings_need_naming(nmtkit, reference, tmp_path):
    expected = nmtkit("score", "-r", reference, stdin=text(HYPOTHESES)).stdout
    reference.write_bytes(text(REFERENCES).encode("cp1252"))
    (tmp_path / "hyp").write_bytes(text(HYPOTHESES).encode("cp1252"))
    command = ("score", "-r", reference, "-i", tmp_path / "hyp", "-o", tmp_path / "out")
    assert "--encoding" in nmtkit(*command, fails=True).stderr
    assert not (tmp_path / "out").exists()
    assert nmtkit(*command, "--encoding", "cp1252").stdout == ""
    assert (tmp_path / "out").read_text() == expected


@pytest.mark.parametrize("count", [0, 2, 5])
def test_unequal_counts_are_both_given(nmtkit, reference, count):
    outcome = nmtkit("score", "-r", reference, stdin="Hallo\n" * count, fails=True)
    assert f"standard input has {count}" in outcome.stderr
    assert f"{reference} has 3" in outcome.stderr
    assert outcome.stdout == ""


def test_empty_files_have_no_score(nmtkit, reference):
    reference.write_bytes(b"")
    assert "nothing to score" in nmtkit("score", "-r", reference, fails=True).stderr


def test_blank_translations_score_zero(scores):
    found = scores(["", "", ""], [REFERENCES], "--metrics", "bleu,chrf,ter")
    assert (found["bleu"], found["chrf"], found["ter"]) == (0, 0, 100)


@pytest.mark.parametrize(
    ("flags", "tokenizer"),
    [
        ("-t zh", "zh"),
        ("-t zh-CN", "zh"),
        ("-t zho_Hans", "zh"),
        ("", "zh"),
        ("-t de", "13a"),
        ("-t zh --tokenize char", "char"),
        ("--tokenize none", "none"),
    ],
)
def test_tokenizer_follows_the_language(scores, flags, tokenizer):
    references, hypotheses = CHINESE
    found = scores(hypotheses, [references], *flags.split())
    assert found["bleu"] == BLEU(tokenize=tokenizer).corpus_score(hypotheses, [references]).score
    assert ("look Chinese" in found["notices"]) == (flags == "")


@pytest.mark.parametrize(
    ("language", "name", "reference", "hypothesis"),
    [
        ("tha_Thai", "Thai", "วันนี้ฉันชอบกินข้าวผัดมาก", "วันนี้ฉันชอบกินข้าวต้มมาก"),
        ("km", "Khmer", "ខ្ញុំចូលចិត្តញ៉ាំបាយឆាណាស់", "ខ្ញុំចូលចិត្តញ៉ាំបាយណាស់"),
    ],
)
def test_scripts_without_spaces_are_scored_on_characters(
    scores, language, name, reference, hypothesis
):
    told, found = (scores([hypothesis], [[reference]], *flags) for flags in (["-t", language], []))
    expected = BLEU(tokenize="char").corpus_score([hypothesis], [[reference]]).score
    assert told["bleu"] == found["bleu"] == expected > 50
    assert f"look {name}" in found["notices"]


def test_thai_that_is_split_into_words_is_scored_on_them(scores):
    lines = ["วันนี้ ฉัน ชอบ กิน ข้าวผัด มาก"]
    assert "tok:13a" in scores(lines, [lines])["signatures"]["bleu"]


def test_ter_splits_chinese_into_characters(scores):
    references, hypotheses = CHINESE
    found = scores(hypotheses, [references], "-t", "zh", "--metrics", "ter")
    assert found["ter"] == pytest.approx(100 * 2 / len(references[0]))


def test_ter_refuses_a_line_that_would_take_minutes(nmtkit, reference):
    hypotheses = text(["Hallo", "Wort " * 1001, "Hallo"])
    outcome = nmtkit("score", "-r", reference, "--metrics", "ter", stdin=hypotheses, fails=True)
    assert "Line 2 has over 1,000 words" in outcome.stderr


@pytest.mark.skipif(find_spec("MeCab") is not None, reason="MeCab is installed.")
def test_japanese_without_its_extra_counts_characters(nmtkit_process, tmp_path):
    references, hypotheses = map(text, JAPANESE)
    (tmp_path / "ref").write_bytes(references.encode())
    command = ("score", "-r", tmp_path / "ref")
    outcome = nmtkit_process(*command, stdin=hypotheses)
    assert "tok:char" in outcome.stdout
    assert "sacrebleu[ja]" in outcome.stderr
    refusal = nmtkit_process(*command, "--tokenize", "ja-mecab", stdin=hypotheses, fails=True)
    assert "sacrebleu[ja]" in refusal.stderr


def test_starts_without_the_heavy_libraries(nmtkit_process, reference):
    env = {"PYTHONPROFILEIMPORTTIME": "1"}
    outcome = nmtkit_process("score", "-r", reference, stdin=text(HYPOTHESES), env=env)
    imported = {line.split("|")[-1].strip() for line in outcome.stderr.splitlines()}
    assert "sacrebleu" in imported
    assert not imported & {"numpy", "rich", "torch"}


@pytest.mark.parametrize("name", ["ref.de", "hyp.de"])
def test_an_input_is_never_overwritten(nmtkit, reference, tmp_path, name):
    (tmp_path / "hyp.de").write_bytes(reference.read_bytes())
    flags = ("-r", reference, "-i", tmp_path / "hyp.de", "-o", tmp_path / name)
    assert "also an input" in nmtkit("score", *flags, fails=True).stderr
    assert (tmp_path / name).read_text("utf-8") == text(REFERENCES)
