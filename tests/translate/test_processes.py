"""Child processes, which only a GPU or many cores have by default, against one process."""

import gc
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from nmtkit import NmtkitError, Translator
from nmtkit.models.stepping import TransformerSteps
from nmtkit.text.languages import Direction
from nmtkit.translate import processes, segments, translator

SHORT = {"max_len_a": 0, "max_len_b": 5}


@pytest.fixture
def lines(corpus):
    plain = (corpus / "test.en").read_text().splitlines()
    messy = ["", "The <b>child</b> sees https://example.org. It has 12 keys.", "THE GUEST SLEEPS"]
    return [*plain[:20], *messy, *plain[20:], *messy]


@pytest.fixture
def children(monkeypatch):
    """Two for each input of over 8 lines. All must have ended with the test."""

    def start(*arguments, **options):
        started.append(subprocess.Popen(*arguments, **options))
        return started[-1]

    started = []
    monkeypatch.setattr(processes, "Popen", start)
    monkeypatch.setattr(processes, "LOCAL_LINES", 8)
    monkeypatch.setattr(segments, "BLOCK_LINES", 4)
    monkeypatch.setattr(translator, "children_for", lambda *_: 2)
    yield started
    assert all(child.returncode is not None for child in started)


@pytest.fixture
def proxied(monkeypatch):
    """Gains an item for each search that a child asks of the parent."""
    asked, search = [], processes._Parent.search
    monkeypatch.setattr(processes._Parent, "search", lambda *a: (asked.append(1), search(*a))[1])
    return asked


def assert_as_in_one_process(spread, *arguments):
    threshold, found = gc.get_threshold(), list(spread.stream(*arguments))
    assert gc.get_threshold() == threshold
    spread.children = 0
    assert found == list(spread.stream(*arguments))


@pytest.mark.parametrize(
    "options",
    [{}, {"glossary": {"child": "Gast"}, "print_alignment": True}, {"sampling": True, "nbest": 2}],
)
@pytest.mark.parametrize("mapped", [True, False])
def test_the_translations_are_the_same(
    trained_model, lines, children, proxied, monkeypatch, options, mapped
):
    if not mapped:  # The children then send their requests to the parent, as for a GPU.
        monkeypatch.setenv("NMTKIT_PACKED_GB", "0")
    assert_as_in_one_process(Translator(trained_model, **options), lines)
    assert len(children) == 2 and bool(proxied) != mapped


@pytest.mark.parametrize("replaced", [True, False])
def test_a_model_that_is_gone_is_still_the_one_used(
    make_checkpoint, lines, children, proxied, tmp_path, replaced
):
    make_checkpoint().save(model := tmp_path / "model")
    spread = Translator(model, **SHORT)
    shutil.rmtree(model)
    if replaced:
        make_checkpoint(seed=2).save(model)
    assert_as_in_one_process(spread, lines)
    assert proxied


@pytest.mark.parametrize(
    ("width", "cores", "gigabytes", "wanted"),
    [(128, 2, 64, 0), (128, 16, 64, 8), (128, 16, 4, 0), (512, 8, 64, 0), (512, 16, 64, 3)],
)
def test_the_model_and_the_memory_decide_on_the_children(
    make_checkpoint, tmp_path, monkeypatch, width, cores, gigabytes, wanted
):
    assert 1e8 < processes._memory_limit() < 1e14
    monkeypatch.setattr(processes, "_memory_limit", lambda: gigabytes * 1e9)
    make_checkpoint(width=width).save(tmp_path / "model")
    assert Translator(tmp_path / "model", threads=cores).children == wanted


def test_a_document_goes_on_from_one_process_to_another(make_checkpoint, lines, children):
    spread = Translator(replace(make_checkpoint(), context=2), **SHORT)
    assert_as_in_one_process(spread, lines, [number // 11 for number in range(len(lines))])
    assert children


def test_a_pivot_has_both_legs_in_the_child(make_checkpoint, lines, children):
    legs = Direction("en", "de", "a"), Direction("de", "fr", "b")
    model = replace(make_checkpoint(), directions=legs)
    spread = Translator(model, source_lang="en", pivot="de", target_lang="fr", **SHORT)
    assert_as_in_one_process(spread, lines)
    assert children


def test_scores_that_are_gathered_go_to_their_callers(t5_small, children, monkeypatch):
    asked, score = [], processes._Parent.score
    monkeypatch.setattr(processes._Parent, "score", lambda *a: (asked.append(a), score(*a))[1])
    monkeypatch.setattr(processes, "LOCAL_LINES", 0)
    monkeypatch.setattr(processes, "_GATHERING", 0.5)
    monkeypatch.setenv("NMTKIT_PACKED_GB", "0")
    things = "Oil is", "Olive oil is", "Austria is", "Egypt is", "Ethiopia is", "Doctors are"
    lines = [f"{thing} {word}." for word in ("good", "far away") for thing in things]
    assert_as_in_one_process(Translator(t5_small, target_lang="de"), lines)
    assert len(asked) > 1


def test_the_command_writes_the_same_file(nmtkit, trained_model, lines, children, tmp_path):
    (source := tmp_path / "in").write_text("\n".join(lines) + "\n")
    nmtkit("translate", "-m", trained_model, "-i", source, "-o", tmp_path / "out")
    assert children
    (alone := Translator(trained_model)).children = 0
    assert (tmp_path / "out").read_text().split("\n")[:-1] == alone.translate(lines)


def test_a_short_input_starts_no_child(untrained_model, lines, children):
    assert len(Translator(untrained_model, **SHORT).translate(lines[:8])) == 8
    assert not children


def test_a_childs_error_comes_after_the_blocks_before_it(untrained_model, lines, children):
    found = []
    with pytest.raises(NmtkitError, match="Line 22: the line or its prefix has more than"):
        for ranked in Translator(untrained_model, raw=True, **SHORT).stream(
            [*lines[:21], "a " * 3000, *lines]
        ):
            found.append(ranked)
    assert len(found) == 20


def test_the_engines_error_ends_the_children(untrained_model, lines, children, monkeypatch):
    monkeypatch.setattr(processes, "LOCAL_LINES", 0)
    monkeypatch.setenv("NMTKIT_PACKED_GB", "0")
    monkeypatch.setattr(TransformerSteps, "step", lambda *_: 1 / 0)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        Translator(untrained_model).translate(lines)


def test_a_killed_child_is_an_error(untrained_model, lines, children):
    answers = Translator(untrained_model, **SHORT).stream(lines)
    next(answers)
    children[1].kill()
    with pytest.raises(NmtkitError, match="A worker process was killed"):
        list(answers)


SCRIPT = """
import itertools, signal, sys
import nmtkit.translate.processes

signal.signal(signal.SIGINT, signal.default_int_handler)
nmtkit.translate.processes.LOCAL_LINES = 0
translator = nmtkit.Translator(sys.argv[1], max_len_a=0, max_len_b=2, beam=1, raw=True)
translator.children = 2
try:
    for number, _ in enumerate(translator.stream(itertools.repeat("The child"))):
        if number == 300:
            print("working", flush=True)
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_script_needs_no_main_guard_and_leaves_no_child(untrained_model, tmp_path, ending):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script, untrained_model], **pipes) as process:
        assert process.stdout.readline() == "working\n"
        process.send_signal(ending)
        # The children have the same stderr, so it ends only when they have.
        assert process.communicate(timeout=60) == ("", "")
