"""Whole commands on the device against the same on the CPU."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from nmtkit import Translator
from nmtkit.kernels import backends
from nmtkit.train.learner import Learner

SMALL = (
    *("--encoder-layers", 1, "--decoder-layers", 1, "--width", 32, "--heads", 1),
    *("--feed-forward-width", 32, "--threads", 1, "--log-interval", 1),
)


def column(run, key):
    entries = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [entry.get(key) or 0 for entry in entries]


def on_the_cpu(function, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "runs_triton", lambda *_: False)
        return function(*arguments, **options)


@pytest.fixture(scope="module")
def unvalidated_data(nmtkit, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unvalidated") / "data-bin"
    source = "--trainpref", corpus / "valid", "--holdout", 0, "--threads", 1
    nmtkit("preprocess", "-s", "en", "-t", "de", *source, "--destdir", folder)
    return folder


def test_a_run_moves_between_devices_through_bad_updates_and_a_lack_of_memory(
    device, nmtkit, unvalidated_data, tmp_path, monkeypatch
):
    def train(name, on, updates):
        limits = "--max-tokens", 64, "--max-update", updates, "--warmup-updates", 0
        flags = *SMALL, *limits, "--dropout", 0, "--precision", "fp32", "--device", on
        return nmtkit("train", unvalidated_data, "--save-dir", tmp_path / name, *flags).stderr

    accumulate, faults = Learner.accumulate, []

    def faulty(learner, *arguments):
        loss, fault = accumulate(learner, *arguments), faults and faults.pop(0)
        if fault == "memory":
            torch.empty(1 << 50, device=learner.gradient.device)
        if fault == "overflow":
            learner.gradient[:1] += torch.inf
        return loss

    monkeypatch.setattr(Learner, "accumulate", faulty)
    for name, middle in ("moved", device), ("kept", None):
        on_the_cpu(train, name, "cpu", 1)
        faults += "memory", "overflow"
        said = train(name, middle, 3) if middle else on_the_cpu(train, name, "cpu", 3)
        assert "Update 2 is skipped" in said and "Out of memory" in said
        on_the_cpu(train, name, "cpu", 4)
    assert column(tmp_path / "moved", "skipped") == [0, 1, 0, 0]
    for key in "loss", "gradient_norm":
        wanted = pytest.approx(column(tmp_path / "kept", key), rel=0.01)
        assert column(tmp_path / "moved", key) == wanted


@pytest.mark.parametrize("settings", [{"positions": "relative"}, {"lead_in_id": 5}], ids=str)
def test_a_translator_gives_the_lines_of_the_cpu(device, make_checkpoint, replays, settings):
    model = make_checkpoint(encoder_layers=1, decoder_layers=1, heads=1, **settings)
    options = {"precision": "fp32", "threads": 1, "beam": 2, "max_len_a": 0, "max_len_b": 3}
    lines = ["A dog runs.", "", "Two cats sleep."]
    wanted = on_the_cpu(Translator, model, device="cpu", **options).translate(lines)
    assert Translator(model, device=device, batch_size=2, **options).translate(lines) == wanted
    assert replays


def test_a_model_learns_there_by_default(card, request):
    run = request.getfixturevalue("trained_model")
    assert column(run, "valid_loss")[-1] < column(run, "loss")[0] / 2


@pytest.fixture(scope="module")
def lines(corpus):
    return (corpus / "test.en").read_text().splitlines()


# Nats a token: the worst hypothesis and the mean. Leaving one key out of attention breaks both.
BOUNDS = {"fp32": (1e-4, 2e-5), "bf16": (0.05, 0.01)}


def assert_scores(translator, reference, lines, precision):
    """Whichever hypotheses the search finds, the CPU must give them the same scores."""
    searches, submit = [], translator.engine.submit

    def watched(requests, *arguments):
        futures = submit(requests, *arguments)
        searches.extend(zip(requests, futures, strict=True))
        return futures

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(translator.engine, "submit", watched)
        scores = [best.score for best, *_ in translator.stream(lines)]
    found = [(request, each) for request, future in searches for each in future.result()]
    pairs = [request.pair._replace(target=each.tokens) for request, each in found]
    forced = reference.engine.scorer(found[0][0].format).log_probs(pairs)
    errors = [
        abs(each.log_prob - wanted.sum()) / len(wanted)
        for (_, each), wanted in zip(found, forced, strict=True)
    ]
    print(f"Worst {max(errors):.2g}, mean {np.mean(errors):.2g}")
    assert len(errors) >= len(lines)
    assert max(errors) < BOUNDS[precision][0] and np.mean(errors) < BOUNDS[precision][1]
    return scores


@pytest.mark.parametrize("precision", BOUNDS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"beam": 1},
        {"nbest": 3, "no_repeat_ngram_size": 2},
        {"sampling": True, "sampling_topk": 5},
        {"sampling": True},
        {"glossary": {"dog": "Wauwau", "man": "Kerl"}},
        {"print_alignment": True},
        {"members": 2},
    ],
    ids=str,
)
def test_each_feature_scores_as_on_the_cpu(card, request, lines, options, precision):
    options = dict(options)
    models = [request.getfixturevalue("trained_model")] * options.pop("members", 1)
    reference = Translator(models, device="cpu", precision="fp32", threads=1, **options)
    wanted = np.mean([best.score for best, *_ in reference.stream(lines)])
    translator = Translator(models, device=card, precision=precision, **options)
    for _ in range(2):  # Other threads then replay the graphs.
        found = assert_scores(translator, reference, lines, precision)
        if "sampling" not in options or precision == "fp32":
            assert np.mean(found) == pytest.approx(wanted, abs=BOUNDS[precision][1] * 4)


@pytest.mark.parametrize("precision", BOUNDS)
@pytest.mark.parametrize("triton", [True, False])
def test_each_architecture_scores_as_on_the_cpu(
    card, any_model_checkpoint, lines, monkeypatch, triton, precision
):
    options = {"threads": 1, "max_len_a": 0, "raw": True}
    reference = Translator(any_model_checkpoint, device="cpu", precision="fp32", **options)
    monkeypatch.setattr(backends, "runs_triton", lambda *_: triton)
    translator = Translator(any_model_checkpoint, device=card, precision=precision, **options)
    assert_scores(translator, reference, lines, precision)


def test_threads_share_a_translator_while_graphs_are_recorded(card, request, lines):
    model = request.getfixturevalue("trained_model")
    options = {"precision": "fp32", "print_alignment": True}
    wanted = [best.score for [best] in Translator(model, device="cpu", **options).stream(lines)]
    translator = Translator(model, device=card, **options)

    def scores(count):
        return [best.score for [best] in translator.stream(lines[:count])]

    with ThreadPoolExecutor(8) as pool:
        for found in pool.map(scores, [*range(1, len(lines))] * 2):
            assert found == pytest.approx(wanted[: len(found)], abs=1e-3)


def test_a_gpu_that_is_short_of_memory_still_translates(card, make_checkpoint, lines, caplog):
    translator = Translator(make_checkpoint(), device=card, max_len_a=0)
    device = translator.engine.models[0].kernels.device
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved(device) + 2**28
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info(device)[1], device)
    try:
        assert all(translator.translate(lines))
        assert "Out of memory: from now on" in caplog.text
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, device)


def test_a_torchrun_of_two_gpus_trains(card, data_folder, tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("Needs two GPUs.")
    launcher = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    flags = *SMALL, "--max-update", 30, "--max-tokens", 512, "--save-dir", tmp_path
    subprocess.run([*launcher, "-m", "nmtkit", "train", data_folder, *map(str, flags)], check=True)
    assert column(tmp_path, "loss")[-1] < column(tmp_path, "loss")[0]


def test_info_says_what_runs_here_and_how_fast(nmtkit, monkeypatch):
    monkeypatch.setattr("nmtkit.cli.device_report._SECONDS", 0.01)
    found = json.loads(nmtkit("info", "--device", "--json").stdout)
    if torch.cuda.is_available():
        assert found["device"] == "cuda, because torch finds a GPU"
        assert found["check"].endswith("graphs") and "unknown" not in found["gpu_software"]
        assert found["training"] == found["translation"] == "bf16, Triton kernels, in CUDA graphs"
    else:
        assert found["device"].startswith("cpu, because ")
        assert found["training"].endswith("compiled kernels")
    for speed in "training_speed", "decoding_speed":
        assert int(found[speed].split()[0].replace(",", "")) > 0
    assert "takes no PATH" in nmtkit("info", "folder", "--device", fails=True).stderr
