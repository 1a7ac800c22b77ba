"""Recurrent models through the commands."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from nmtkit.models.checkpoint import Checkpoint

SMALL = "--width", 64, "--embedding-width", 64, "--max-tokens", 512, "--threads", 1
PAPERS = Path(__file__).parents[2] / "examples/recurrent"


@pytest.fixture
def train(nmtkit, data_folder, tmp_path):
    def run(*flags, name="run", fails=False):
        return nmtkit("train", data_folder, "--save-dir", tmp_path / name, *flags, fails=fails)

    return run


def test_rnnsearch_learns_to_translate_and_to_align(nmtkit, train, corpus, tmp_path):
    train("--arch", "rnnsearch", *SMALL, "--max-update", 300)
    model, source = ("-m", tmp_path / "run"), corpus / "test.en"
    translation = nmtkit("translate", *model, "-i", source).stdout
    score = nmtkit("score", "-r", corpus / "test.de", stdin=translation).stdout
    assert float(score.split()[1]) > 50
    links = nmtkit("align-viz", *model, "--source", source, "--format", "pharaoh").lines
    assert len(links) == 40 and all(links)


@pytest.mark.parametrize("arch", ["seq2seq", "rnnencdec", "rnnsearch", "luong"])
def test_a_resumed_run_equals_an_unbroken_one(train, before_update, tmp_path, arch):
    flags = "--arch", arch, *SMALL, "--max-update", 6, "--dropout", 0.1, "--threads", 2
    train(*flags, name="unbroken")
    before_update({3}, lambda _: os.kill(os.getpid(), signal.SIGINT))
    train(*flags, fails=True)
    assert "Resuming from update 3" in train(*flags).stderr
    resumed, unbroken = (
        load_file(tmp_path / name / "last/model.safetensors") for name in ("run", "unbroken")
    )
    assert all((resumed[name] == values).all() for name, values in unbroken.items())


def test_matrices_cannot_grow_until_gradients_explode(train, tmp_path):
    train("--arch", "rnnsearch", *SMALL, "--max-update", 20, "--lr", 0.2)
    weights = Checkpoint.load(tmp_path / "run/last").weights.values()
    gains = [np.sqrt(np.square(each).sum(2).mean(1)).max() for each in weights if each.ndim == 3]
    assert max(gains) == pytest.approx(3, rel=1e-3)


@pytest.mark.parametrize("paper", ["sutskever", "cho", "bahdanau", "luong"])
def test_the_papers_files_train_when_scaled_down(train, tmp_path, paper):
    odd_sizes = "--width", 20, "--embedding-width", 10, "--output-width", 12
    train("--config", PAPERS / f"{paper}.toml", *SMALL, *odd_sizes, "--max-update", 1)
    assert Checkpoint.load(tmp_path / "run/last").weights["output.weight"].shape[1] == 12


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--arch", "luong", "--heads", 2), "--arch luong has no --heads"),
        (("--no-reverse-source",), "--arch transformer-tiny has no --reverse-source"),
        (("--arch", "seq2seq", "--attention-score", "dot"), "no attention"),
        (("--arch", "seq2seq", "--decoder-layers", 3), "at most 2"),
        (("--arch", "rnnsearch", "--input-feeding"), "is for --arch luong"),
        (("--arch", "rnnsearch", "--attention-score", "dot"), "--attention-score general"),
    ],
)
def test_settings_that_do_not_fit_are_refused(train, flags, message):
    assert message in train(*flags, fails=True).stderr


def test_a_run_cannot_be_resumed_as_another_model(train):
    train("--arch", "luong", "--attention-window", "local-p", *SMALL, "--max-update", 1)
    plain = train("--arch", "luong", *SMALL, fails=True)
    assert "--attention-window is local-p there and global here" in plain.stderr
    assert "it is a recurrent model" in train("--arch", "transformer-tiny", fails=True).stderr
