import json
import shutil
from dataclasses import replace

from nmtkit.models.checkpoint import Direction


def test_a_run_is_described_by_its_best_checkpoint(nmtkit, trained_model, data_folder):
    model, data = (
        json.loads(nmtkit("info", p, "--json").stdout) for p in (trained_model, data_folder)
    )
    assert model["path"] == str((trained_model / "best").resolve())
    assert model["training"]["data_fingerprint"] == data["fingerprint"]
    assert model["tokenizers"] == data["tokenizers"]
    assert "400 updates" in nmtkit("info", trained_model).stdout


def test_a_data_folder_gives_its_splits(nmtkit, data_folder):
    lines = [line.split() for line in nmtkit("info", data_folder).lines]
    assert ["Corpus", "en-de"] in lines
    assert ["valid", "40", "pairs,"] in [line[:3] for line in lines]


def test_each_architecture_is_counted_and_its_text_stays_text(nmtkit, any_checkpoint, tmp_path):
    replace(any_checkpoint, directions=(Direction("en", "\x1b[2J{de}"),)).save(tmp_path / "model")
    found = json.loads(nmtkit("info", tmp_path / "model", "--json").stdout)
    assert found["parameters"] == sum(values.size for values in any_checkpoint.weights.values())
    assert "en-\ufffd[2J{de}" in nmtkit("info", tmp_path / "model").stdout


def test_anything_else_is_refused(nmtkit, data_folder, tmp_path):
    assert "holds no model" in nmtkit("info", tmp_path, fails=True).stderr
    shutil.copy(data_folder / "manifest.json", tmp_path)
    assert "not a whole data folder" in nmtkit("info", tmp_path, fails=True).stderr
