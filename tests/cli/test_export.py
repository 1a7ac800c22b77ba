import json

import numpy as np
import pytest

from nmtkit.models import weights as storage
from nmtkit.models.checkpoint import Checkpoint


@pytest.fixture
def export(nmtkit, trained_model, corpus, tmp_path):
    def run(*options, **keywords):
        texts = "--source", corpus / "test.en", "-r", corpus / "test.de", "--threads=1"
        output = "-o", tmp_path / "small"
        return nmtkit("export", "-m", trained_model, *output, *texts, *options, **keywords)

    return run


def test_the_report_is_what_translate_and_score_find(
    export, nmtkit, corpus, trained_model, tmp_path
):
    check = json.loads(export("--json", "--max-loss=5").stdout)["check"]
    for model, key in (trained_model, "original_bleu"), (tmp_path / "small", "bleu"):
        lines = nmtkit("translate", "-m", model, "-i", corpus / "test.en", "--threads=1").stdout
        scores = json.loads(nmtkit("score", "-r", corpus / "test.de", "--json", stdin=lines).stdout)
        assert check[key] == pytest.approx(scores["bleu"], abs=0.05)
    assert check["same_lines"] > 0.7 * check["lines"]
    sizes = [
        (f / "model.safetensors").stat().st_size
        for f in (tmp_path / "small", trained_model / "best")
    ]
    assert sizes[0] < 0.3 * sizes[1]


def test_each_architecture_keeps_its_weights_to_within_a_step(any_checkpoint, tmp_path):
    any_checkpoint.save(tmp_path / "small", "int8")
    loaded = Checkpoint.load(tmp_path / "small").weights
    size = (tmp_path / "small/model.safetensors").stat().st_size
    assert size < 0.33 * sum(values.nbytes for values in loaded.values())
    assert loaded.keys() == any_checkpoint.weights.keys()
    for name, values in any_checkpoint.weights.items():
        assert np.abs(loaded[name] - values).max() <= np.abs(values).max() / 127


def test_a_huge_column_or_an_empty_row_costs_the_others_nothing(tmp_path):
    matrix = np.random.default_rng(0).normal(size=(64, 256)).astype(np.float32)
    matrix[:, 0] *= 100
    matrix[1] = 0
    storage.write_weights({"matrix": matrix}, tmp_path / "file", "int8")
    error = storage.read_weights(tmp_path / "file", "int8")["matrix"] - matrix
    assert error[:, 1:].std() < 0.01
    assert not error[1].any()


def test_a_copy_that_is_much_worse_is_not_written(export, tmp_path, monkeypatch):
    rounded = storage._rounded
    monkeypatch.setattr(storage, "_rounded", lambda matrix: rounded(matrix[::-1].copy()))
    assert "BLEU falls from" in export(fails=True).stderr
    assert not any(tmp_path.iterdir())


def test_a_folder_with_files_is_left_alone(export, tmp_path):
    (tmp_path / "small").mkdir()
    (tmp_path / "small/notes").write_text("mine")
    assert "already exists" in export(fails=True).stderr
    assert [path.name for path in (tmp_path / "small").iterdir()] == ["notes"]
