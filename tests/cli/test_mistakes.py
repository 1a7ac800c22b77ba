"""Mistakes that any command can meet."""

import errno
import math
import os
import resource
import signal
import subprocess
import sys

import click
import pytest

from nmtkit import NmtkitError
from nmtkit.cli.main import COMMANDS, main
from nmtkit.config.preparation import CorpusConfig
from nmtkit.config.translation import SearchConfig


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("words", "flag"),
    [
        ("translate -i a --input=b", "--input"),
        ("translate --glossary a --beam 2 --glossary b", "--glossary"),
        ("translate --column a --column b", "--column"),
        ("score -r ref --metrics bleu chrf -ia -i b", "--input"),
        ("score -m a --source s -m b", "--model"),
        ("export -m a -m b -o out", "--model"),
        ("train data --config a --config b", "--config"),
        ("train data --finetune-from-model a --finetune-from-model b", "--finetune-from-model"),
        ("ratings export system -r a -r b -o out", "--reference"),
        ("align-viz --target a --target b", "--target"),
        ("preprocess --trainpref train --bpe a --bpe b", "--bpe"),
    ],
)
def test_a_second_input_is_never_dropped(nmtkit, words, flag):
    said = nmtkit(*words.split(), fails=True).stderr
    assert f"{flag} takes one value, but is given a and b." in said


def test_a_later_setting_wins_and_the_same_input_may_be_named_twice(nmtkit, tmp_path):
    (tmp_path / "text").write_text("Das ist ein Satz.\n")
    settings = "--tokenize=char", "--tokenize=intl", "-o", "first", "-o", "second"
    nmtkit("score", "-r", "text", "-i", "text", "-i", "text", *settings)
    assert "tok:intl" in (tmp_path / "second").read_text()


def test_no_option_takes_a_number_that_would_overflow(nmtkit):
    for name in "translate", "align-viz", "score":
        for option in main.get_command(None, name).params:
            values = {click.INT: ["9" * 20, "-" + "9" * 20], click.FLOAT: ["inf", "nan", "-1e300"]}
            for value in values.get(option.type, []):
                said = nmtkit(name, f"{option.opts[-1]}={value}", fails=True).stderr
                assert f"{option.opts[-1]} must be at " in said
    assert "a smaller number" in nmtkit("translate", "--column", "9" * 5000, fails=True).stderr


def test_python_is_held_to_the_same_numbers():
    with pytest.raises(NmtkitError, match="--min-len must be at most 1,000,000,000"):
        SearchConfig(min_len=2**31)
    assert SearchConfig(seed=2**62).seed == 2**62
    assert CorpusConfig(pairs="en-de", max_ratio=math.inf).max_ratio == math.inf


@pytest.fixture
def writers(untrained_model, corpus):
    """For each command that takes -o, a line that lacks only that."""
    source, target = corpus / "test.en", corpus / "test.de"
    return [
        ("train-bpe", source),
        ("translate", "-m", untrained_model, "-i", source),
        ("score", "-r", target, "-i", target),
        ("score", "-m", untrained_model, "--source", source, "-i", target),
        ("align-viz", "-m", untrained_model, "-i", source, "--target", target),
        ("export", "-m", untrained_model),
        ("ratings", "export", target, "--source", source),
    ]


def test_an_output_that_links_to_itself_is_refused(nmtkit, writers, tmp_path):
    (tmp_path / "loop.csv").symlink_to("loop.csv")
    for words in writers:
        assert "loop.csv: Too many levels" in nmtkit(*words, "-o", "loop.csv", fails=True).stderr


def test_no_output_replaces_a_models_file(nmtkit, writers, untrained_model):
    for path in untrained_model.iterdir():
        before = path.read_bytes()
        for words in writers:
            nmtkit(*words, "-o", path, fails=True)
        assert path.read_bytes() == before


@pytest.mark.parametrize("form", ["nmtkit", "ctranslate2"])
def test_a_full_disk_leaves_no_export(nmtkit_command, untrained_model, tmp_path, form):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    command = [*nmtkit_command, "export", "-m", untrained_model, "-o", "out", "--format", form]
    ended = subprocess.run(command, preexec_fn=limit_files, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (1, f"Error: {tmp_path}/out: File too large\n")
    assert not any(tmp_path.iterdir())


def test_escape_codes_in_a_name_never_reach_the_terminal(nmtkit, writers):
    name = "\x1b]0;title\x07\x9b2J.csv"
    said = [nmtkit(command, name, name, fails=True) for command in COMMANDS]
    said += [nmtkit(*words, "-o", f"{words[0]}{name}") for words in writers]
    for outcome in said:
        assert not {"\x1b", "\x07", "\x9b"} & set(outcome.stdout + outcome.stderr)


@pytest.mark.parametrize(
    "words", ["translate -m closed/model", "preprocess -s en -t de --trainpref closed/train"]
)
def test_a_file_that_may_not_be_read_is_not_called_missing(nmtkit, monkeypatch, tmp_path, words):
    """Simulated, since root may read anything."""

    def refusing(path, **options):
        if str(path).startswith("closed/"):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return stat(path, **options)

    stat = os.stat
    (tmp_path / "closed").mkdir()
    monkeypatch.setattr(os, "stat", refusing)
    assert "Permission denied" in nmtkit(*words.split(), fails=True).stderr


def test_triton_reports_no_leaks_when_a_command_ends():
    pytest.importorskip("triton")
    script = "import triton.language; from nmtkit.cli.main import main; main()"
    command = [sys.executable, "-c", script, "translate", "-m", "missing"]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert said.startswith("Error: There is no model") and said.count("\n") == 1
