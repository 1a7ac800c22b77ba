"""Folders that nmtkit 0.1.0 wrote give what they gave then. All expected values are its own.

The archive has a data folder of the demo corpus, a run on it that was interrupted at update 100 of
200, and a cache that holds a small random T5.
"""

import json
import tarfile
from pathlib import Path

import pytest

from nmtkit import Translator

TRANSLATIONS = {
    "run": {"Die Frnnnnn": -23.7822, "Die": -23.189, "Dlllllllllü": -23.2601},
    "someone/t5": {"IIIIIIIII{II": -66.2473, ">Mee.eee.eII": -66.4355, ">pWWWWWWWWψ": -65.565},
}


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("release-0.1.0.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NMTKIT_CACHE", "cache")
    monkeypatch.delattr("nmtkit.importers.huggingface.download")


@pytest.mark.parametrize("model", TRANSLATIONS)
def test_a_model_translates_the_same(model):
    lines = Path("data-bin/test.en-de.source.txt").read_text().splitlines()[:3]
    search = {"precision": "fp32", "threads": 1, "max_len_a": 0, "max_len_b": 12}
    translations = Translator(model, target_lang="de", **search).stream(lines)
    found = {best.text: best.log_prob for best, *_ in translations}
    assert found == pytest.approx(TRANSLATIONS[model], abs=1e-3)


def test_a_run_goes_on_with_the_same_batches_and_optimizer_state(nmtkit):
    recipe = "--max-update=200", "--max-tokens=256", "--dropout=0", "--agreement=0"
    machine = "--device=cpu", "--precision=fp32", "--threads=1", "--log-interval=1"
    resumed = nmtkit("train", "data-bin", "--save-dir=run", *recipe, *machine)
    assert "Resuming from update 100" in resumed.stderr
    metrics = list(map(json.loads, Path("run/metrics.jsonl").read_text().splitlines()))
    losses = [each["loss"] for each in metrics[100:103]]
    assert losses == pytest.approx([2.637, 2.5763, 2.5188], abs=3e-4)
    assert metrics[-1]["valid_loss"] == pytest.approx(2.1013, abs=0.02)


def test_they_are_described_whole(nmtkit):
    data, run = (json.loads(nmtkit("info", name, "--json").stdout) for name in ("data-bin", "run"))
    [corpus] = data["corpora"]
    pairs = {name: split["pairs"] for name, split in corpus["splits"].items()}
    assert pairs == {"train": 150, "valid": 6, "test": 6}
    assert run["training"]["data_fingerprint"] == data["fingerprint"]
