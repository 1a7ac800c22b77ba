import multiprocessing
import pickle
import re
import sqlite3
import threading
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from queue import SimpleQueue
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nmtkit import NmtkitError, Translator
from nmtkit.evaluate.metrics import corpus_bleu
from nmtkit.models.loading import load_model
from nmtkit.text.languages import Direction
from nmtkit.translate.segments import Segment

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
PROTECTED = [
    "https://example.org/a?b=1",
    "a.b@example.org",
    "%1$s",
    "{name}",
    "{{n}}",
    "😀",
    "北京",
    "m²",
    "&nbsp;",
    "`a b`",
    "--dry-run",
    "/usr/bin",
    "max_size",
]


@pytest.fixture(scope="module")
def sources(corpus):
    return (corpus / "test.en").read_text().splitlines()


@pytest.fixture(scope="module")
def trained(trained_model):
    return Translator(trained_model)


@pytest.fixture(scope="module")
def untrained(untrained_model):
    return Translator(untrained_model, max_len_a=1, glossary={"child": "Kind", "key": "Ключ"})


def best(translator, lines):
    return [translations[0] for translations in translator.stream(lines)]


@pytest.mark.parametrize(
    "options", [{}, {"sampling": True, "temperature": 5}, {"max_len_a": 0, "max_len_b": 2}]
)
@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_an_untrained_model_writes_only_clean_text(make_checkpoint, sources, options, precision):
    checkpoint = make_checkpoint(output_bias=True)
    checkpoint.weights["output.bias"][:259] = 6  # Special tokens and bytes.
    for text in Translator(checkpoint, precision=precision, **options).translate(sources):
        assert text.strip()
        assert not re.search("<unk>|</s>|<pad>|⁇|\ufffd", text)
        assert not {unicodedata.category(each) for each in text} & {"Cc", "Cs", "Zl", "Zp"}


def test_the_default_is_as_good_as_the_reference(trained, trained_model, corpus, sources):
    references = (corpus / "test.de").read_text().splitlines()
    reference = Translator(trained_model, exact=True, precision="fp32")
    ours, exact = (
        corpus_bleu(t.translate(sources), references, "de") for t in (trained, reference)
    )
    assert exact > 30
    assert ours > exact - 3


def test_a_line_does_not_depend_on_neighbours_batches_or_threads(trained_model, trained, sources):
    alone = [best(trained, [line])[0] for line in sources]
    for options in {"threads": 3}, {"threads": 1, "batch_size": 5}:
        assert best(Translator(trained_model, **options), sources[::-1] * 8) == alone[::-1] * 8


def test_calls_from_several_threads_do_not_mix_and_leave_no_thread(trained, sources):
    before = threading.active_count()
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(trained.translate, [sources[start::4] for start in range(4)])
    assert list(parts) == [trained.translate(sources)[start::4] for start in range(4)]
    for worker in list(trained.engine._workers._threads):
        worker.join(10)
    assert threading.active_count() <= before + 1  # The last one may still be on its way out.


def test_many_callers_share_a_few_searches(trained_model, sources):
    translator = Translator(trained_model, threads=2)
    with ThreadPoolExecutor(16) as pool:
        assert (
            list(pool.map(translator.translate, [sources] * 32))
            == [translator.translate(sources)] * 32
        )
    assert len(translator.engine._workers._idle) <= 3


def test_a_pool_of_processes_gets_names_and_no_weights(trained, sources):
    assert len(pickle.dumps(trained.translate)) < 2000
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        parts = pool.map(trained.translate, [sources[:5], sources[5:9]], chunksize=1)
    assert parts[0] + parts[1] == trained.translate(sources[:9])


def test_an_iterator_is_read_on_the_calling_thread(trained, sources):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("create table texts (line)")
        database.executemany("insert into texts values (?)", zip(sources * 20))
        rows = (line for (line,) in database.execute("select line from texts"))
        assert [each[0].text for each in trained.stream(rows)] == trained.translate(sources) * 20


def test_a_live_queue_is_answered_line_by_line(trained, sources):
    queue = SimpleQueue()
    answers = trained.stream(iter(lambda: queue.get(timeout=60), None))
    for line in sources[:5]:
        queue.put(line)
        assert [next(answers)[0].text] == trained.translate([line])
    queue.put(None)
    assert list(answers) == []


@pytest.mark.parametrize(("line", "name"), [(None, "NoneType"), (b"Hello", "bytes"), (5, "int")])
def test_a_line_that_is_no_text_is_named(trained, line, name):
    with pytest.raises(NmtkitError, match=f"Line 2 is {name}, not text"):
        trained.translate(["Hello", line])


def test_an_ensemble_must_share_its_direction(make_checkpoint):
    backward = replace(make_checkpoint(), directions=(Direction("de", "en"),))
    with pytest.raises(NmtkitError, match=r"must share their languages.*de-en, not en-de"):
        Translator([make_checkpoint(), backward])


def test_a_data_folder_must_be_in_the_models_direction(
    nmtkit, make_checkpoint, data_folder, tmp_path
):
    replace(make_checkpoint(), directions=(Direction("de", "en"),)).save(tmp_path / "model")
    said = nmtkit("translate", data_folder, "-m", tmp_path / "model", fails=True).stderr
    assert "holds en-de, and the model translates de-en" in said


def test_lines_without_letters_and_the_space_around_text_are_kept(trained, sources):
    kept = ["", " \t", "-", "***", "12.5", "😀", "https://example.org", "<br/>", "{name}: %s"]
    [text] = trained.translate(sources[:1])
    assert trained.translate([*kept, f" \t{sources[0]}  "]) == [*kept, f" \t{text}  "]


def test_a_paragraph_is_its_sentences(trained_model, sources):
    translator = Translator(trained_model, print_alignment=True, nbest=3)
    [first, second, both] = translator.stream([*sources[:2], " ".join(sources[:2])])
    assert both[0].text == f"{first[0].text} {second[0].text}"
    sums = sorted((a.score + b.score for a in first for b in second), reverse=True)
    assert [each.score for each in both] == pytest.approx(sums[:3])
    i, j = len(sources[0].split()), len(first[0].text.split())
    assert both[0].links == (*first[0].links, *((s + i, t + j) for s, t in second[0].links))


@pytest.mark.parametrize("glue", [" ", ", ", ""])
def test_a_sentence_over_the_limit_is_split_and_nothing_is_dropped(make_checkpoint, glue):
    splitter = Translator(replace(make_checkpoint(), max_source_length=12)).pipeline.splitter
    line = glue.join(["kind"] * (200 if glue else 19))
    [split] = splitter.split([Segment(line, None)])
    assert max(len(sentence.ids) for sentence in split.sentences) <= 12
    assert "".join(map(str.__add__, split.gaps, [*(s.text for s in split.sentences), ""])) == line


@seeded
@given(st.lists(st.text(st.characters(codec="utf-8"), max_size=30), max_size=5))
def test_any_text_gives_one_line_for_each(untrained, lines):
    lines = [line.replace("\n", " ") for line in lines]
    assert [len(f"{text}.".splitlines()) for text in untrained.translate(lines)] == [1] * len(lines)


words = st.sampled_from(["the", "child", "key", "sees", "Yes.", ",", *PROTECTED])
markup = st.recursive(
    words | st.just("<img/>"),
    lambda inner: st.builds(
        lambda tag, parts: f"<{tag}>{' '.join(parts)}</{tag}>" if tag else " ".join(parts),
        st.sampled_from(["", "b", "i"]),
        st.lists(inner, max_size=4),
    ),
    max_leaves=12,
)


@settings(seeded, max_examples=200)
@given(markup)
def test_what_is_protected_survives_even_a_model_that_copies_nothing(untrained, line):
    [text] = untrained.translate([line])
    for span in [*PROTECTED, "<b>", "</b>", "<i>", "</i>", "<img/>"]:
        assert text.count(span) == line.count(span)
    assert text.count("Kind") >= line.count("child")
    assert text.count("Ключ") == line.count("key")
    ElementTree.fromstring(f"<all>{''.join(re.findall('</?[bi]>', text))}</all>")


def test_mbr_and_sampling(trained_model, sources):
    options = {"sampling": True, "temperature": 2, "nbest": 4}
    samples = list(Translator(trained_model, **options).stream(sources))
    assert samples == list(Translator(trained_model, threads=1, **options).stream(sources))
    assert samples != list(Translator(trained_model, seed=2, **options).stream(sources))
    chosen = Translator(trained_model, mbr=True, **options).stream(sources)
    ranked = [sorted(each) for each in chosen]
    assert ranked == [sorted(each) for each in samples]


def test_an_ensemble_of_one_model_twice_is_that_model(trained, trained_model, sources):
    assert Translator([trained_model] * 2).translate(sources) == trained.translate(sources)


@pytest.mark.parametrize("precision", ["int8", "fp32"])
@pytest.mark.parametrize("name", ["decoder.norm.gain", "encoder.0.feed_forward.input.weight"])
def test_damaged_weights_are_an_error_not_junk(trained_model, precision, name):
    checkpoint = load_model(trained_model)
    checkpoint.weights[name][3] = np.nan
    with pytest.raises(NmtkitError, match="not finite"):
        Translator(checkpoint, precision=precision).translate(["The child sleeps."])


def test_sizes_that_int8_cannot_take_run_in_floats(make_checkpoint):
    odd = make_checkpoint(width=48)
    assert Translator(odd, device="cpu").engine.backend.precision == "fp32"
    with pytest.raises(NmtkitError, match="multiples of 64"):
        Translator(odd, precision="int8")


@pytest.mark.parametrize(
    ("language", "line", "expected"),
    [
        ("de", "The house is wonderful.", "Das Haus ist wunderbar."),
        ("fr", "The <b>red</b> car is fast.", "La voiture <b>rouge</b> est rapide."),
        ("de", "You have %d new messages, {name}.", "Sie haben %d neue Nachrichten, {name}."),
        ("de", "The flat has 50 m².", "Die Wohnung hat 50 m²."),
        ("de", "The doctor is here.", "Der Mediziner ist hier."),
    ],
)
def test_t5_small(t5_small, language, line, expected):
    translator = Translator(t5_small, target_lang=language, glossary={"doctor": "Mediziner"})
    assert translator.translate([line]) == [expected]
