"""Folders that each release wrote give what they gave then. All expected values are its own.

Each archive has a data folder of the demo corpus and a run on it. That of 0.1.0 was interrupted at
update 100 of 200, and comes with a cache that holds a small random T5. That of 0.2.0 is a recurrent
model of two weighted corpora, finished at update 50, and comes with its int8 export. That of 0.3.0
was interrupted at update 100 of 200, and comes with exports of a multilingual model and of one that
reads context.

Multilingual, context and picture models begin with 0.3.0, so only its archive has KIND-data and
KIND-run for each of KINDS. Those runs were interrupted at update 75 of 200. Their text and pictures
are generated, and their image network is a tiny random ViT, in `network`.
"""

import json
import tarfile
from pathlib import Path

import pytest

from nmtkit import Translator
from nmtkit.errors import DownloadError
from nmtkit.models.loading import load_model

SEARCH = {"raw": True, "precision": "fp32", "threads": 1, "max_len_a": 0, "max_len_b": 12}
TRANSLATIONS = {
    ("0.1.0", "run"): {"Die Frnnnnn": -23.7822, "Die": -23.189, "Dllllllllll": -20.6484},
    ("0.1.0", "someone/t5"): {"IIIIIIIIIIII": -66.1752, ">pWWWWWWWWWW": -65.2627},
    ("0.2.0", "run"): {"Mane Frane": -20.8767, "Diese Frane": -20.5226, "Diese Frauen": -20.2776},
    ("0.2.0", "int8"): {"Mane Frane": -20.8676, "Diese Frane": -20.5294, "Diese Frauen.": -17.1035},
    ("0.3.0", "run"): {"Meine Mäder M": -24.4627, "Meine Mäden.": -16.5825},
    ("0.3.0", "multilingual"): {"Dieser Fre gen": -24.0423},
    ("0.3.0", "context"): {
        "Meine Mäder di": -26.5348,
        "Frane Mäder": -24.4555,
        "eine eine Mäd": -21.2229,
    },
}

# For each kind: its translations of the test split, and the losses of a resumed run.
KINDS = {
    "multilingual": (
        [("Vogel ist rot", -0.6981), ("Hund ist grün", -0.7329), ("Vogel ist blau", -0.6326)],
        [0.1502, 0.1503, 0.1435, 0.1122],
    ),
    "context": (
        [("Vogel ist blau", -2.4773), ("Hund ist rot", -2.2842), ("Vogel ist blau", -2.5062)],
        [0.5304, 0.5804, 0.5489, 0.1137],
    ),
    "multimodal": (
        [("Vogel ist rot", -1.7085), ("Hund ist rot", -1.6189), ("Vogel ist blau", -1.4052)],
        [0.3483, 0.3109, 0.2948, 0.1097],
    ),
    "captions": (
        [("Kater ist rot", -1.5453), ("Hund ist grün", -1.6942), ("Hund ist blau", -1.5201)],
        [0.3576, 0.3758, 0.402, 0.368],
    ),
}
SEARCH_FLAGS = "--raw", "--precision=fp32", "--threads=1", "--max-len-a=0", "--max-len-b=12"


def resume(nmtkit, data, run, *flags):
    """The notices, and all of the run's metrics."""
    recipe = "--dropout=0", "--agreement=0", "--precision=fp32", *flags
    machine = "--device=cpu", "--threads=1", "--log-interval=1"
    notices = nmtkit("train", data, "--save-dir", run, *recipe, *machine).stderr
    return notices, list(map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines()))


def unreachable(*_):
    raise DownloadError("There is no network.")


@pytest.fixture(autouse=True)
def unpacked(release, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"release-{release}.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NMTKIT_CACHE", "cache")
    monkeypatch.setattr("nmtkit.models.convert.huggingface.download", unreachable)


@pytest.mark.parametrize(("release", "model"), TRANSLATIONS)
def test_a_model_translates_the_same(release, model):
    lines = Path("data-bin/test.en-de.source.txt").read_text().splitlines()[:3]
    translations = Translator(model, target_lang="de", **SEARCH).stream(lines)
    found = {best.text: best.log_prob for best, *_ in translations}
    assert found == pytest.approx(TRANSLATIONS[release, model], abs=1e-3)


@pytest.mark.parametrize(
    ("release", "updates", "notice", "losses", "last"),
    [
        ("0.1.0", 200, "Resuming from update 100", [2.637, 2.5763, 2.5188], 2.1013),
        ("0.2.0", 100, "going on from update 21", [1.8978, 2.004, 2.0531], 1.6085),
        ("0.3.0", 200, "Resuming from update 100", [2.328, 2.3359, 2.2361], 1.9511),
    ],
)
def test_a_run_goes_on_with_the_same_batches_and_optimizer_state(
    nmtkit, updates, notice, losses, last
):
    flags = f"--max-update={updates}", "--max-tokens=256"
    notices, metrics = resume(nmtkit, "data-bin", "run", *flags)
    assert notice in notices
    assert [each["loss"] for each in metrics[updates // 2 :][:3]] == pytest.approx(losses, abs=1e-3)
    assert metrics[-1]["valid_loss"] == pytest.approx(last, abs=0.02)


@pytest.mark.parametrize(
    ("release", "training"), [("0.1.0", [150]), ("0.2.0", [100, 50]), ("0.3.0", [150])]
)
def test_they_are_described_whole(nmtkit, training):
    data, run = (json.loads(nmtkit("info", name, "--json").stdout) for name in ("data-bin", "run"))
    splits = [corpus["splits"] for corpus in data["corpora"]]
    assert [own["train"]["pairs"] for own in splits] == training
    assert (splits[0]["valid"]["pairs"], splits[0]["test"]["pairs"]) == (6, 6)
    assert run["training"]["data_fingerprint"] == data["fingerprint"]


@pytest.mark.parametrize("release", ["0.3.0"])
def test_a_multilingual_model_keeps_its_other_direction():
    line = Path("data-bin/test.en-de.target.txt").read_text().splitlines()[0]
    [[best]] = Translator("multilingual", target_lang="en", **SEARCH).stream([line])
    assert (best.text, best.log_prob) == ("The woooanen", pytest.approx(-24.2915, abs=1e-3))


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.3.0"])
def test_a_flipped_bit_in_a_run_is_noticed_and_an_edited_setting_is_allowed(nmtkit):
    config, weights = Path("run/best/config.json"), Path("run/best/model.safetensors")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_source_length": 99}))
    assert load_model("run").max_source_length == 99
    flipped = bytearray(weights.read_bytes())
    flipped[-4] ^= 1
    weights.write_bytes(flipped)
    refusal = nmtkit("translate", "-m", "run", stdin="Hello\n", fails=True).stderr
    assert "model.safetensors is damaged" in refusal


@pytest.mark.parametrize("release", ["0.3.0"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_model_opens_translates_and_resumes(nmtkit, kind):
    data, run, (translations, losses) = f"{kind}-data", f"{kind}-run", KINDS[kind]
    of_data, of_run = (json.loads(nmtkit("info", name, "--json").stdout) for name in (data, run))
    assert of_run["training"]["data_fingerprint"] == of_data["fingerprint"]

    lines = nmtkit("translate", "-m", run, data, "-t", "de", "--format=jsonl", *SEARCH_FLAGS).lines
    assert [(row["translation"], row["log_prob"]) for row in map(json.loads, lines)] == [
        (f"der {text}", pytest.approx(log_prob, abs=1e-3)) for text, log_prob in translations
    ]

    notices, metrics = resume(nmtkit, data, run, "--max-update=200", "--max-tokens=64")
    assert "Resuming from update 75" in notices
    assert [each["loss"] for each in metrics[75:78]] == pytest.approx(losses[:3], abs=1e-3)
    assert metrics[-1]["valid_loss"] == pytest.approx(losses[3], abs=0.02)


@pytest.mark.parametrize("release", ["0.3.0"])
@pytest.mark.parametrize(
    ("kind", "inputs"),
    [
        ("multimodal", ("-i", "text/test.xx", "--images", "text/test.images")),
        ("captions", ("-i", "text/test.images")),
    ],
)
def test_a_picture_model_accepts_its_network_and_reads_files(nmtkit, kind, inputs):
    """Without the scores, since the network's precision depends on the processor."""
    flags = "-m", f"{kind}-run", "--image-network=network", *SEARCH_FLAGS
    wanted = [f"der {text}" for text, _ in KINDS[kind][0]]
    assert nmtkit("translate", *flags, *inputs).lines == wanted
