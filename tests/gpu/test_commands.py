"""Whole commands on the device against the same on the CPU."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from nmtkit import Translator
from nmtkit.kernels import backends as selection
from nmtkit.kernels.cuda import Graphs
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
        patch.setattr(selection, "runs_triton", lambda _: False)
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


def test_a_translator_gives_the_lines_of_the_cpu(device, make_checkpoint, replays):
    model = make_checkpoint(encoder_layers=1, decoder_layers=1, heads=1)
    options = {"precision": "fp32", "threads": 1, "beam": 2, "max_len_a": 0, "max_len_b": 3}
    lines = ["A dog runs.", "", "Two cats sleep."]
    wanted = on_the_cpu(Translator, model, device="cpu", **options).translate(lines)
    assert Translator(model, device=device, batch_size=2, **options).translate(lines) == wanted
    assert replays


def test_threads_that_share_a_translator_take_turns(device, make_checkpoint, monkeypatch):
    run, busy = Graphs.run, threading.Lock()

    def alone(graphs, key, work):
        assert busy.acquire(blocking=False)
        work() if device == "cpu" else run(graphs, key, work)  # The stand-in is for one thread.
        busy.release()

    monkeypatch.setattr(Graphs, "run", alone)
    model = make_checkpoint(encoder_layers=1, decoder_layers=1, heads=1)
    options = {"precision": "fp32", "batch_size": 1, "beam": 1, "max_len_a": 0, "max_len_b": 2}
    translator = Translator(model, device=device, **options)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(translator.translate, [["A dog runs."]] * 2)
    assert first == second != [""]


def test_a_model_learns_there_by_default(card, request):
    run = request.getfixturevalue("trained_model")
    assert column(run, "valid_loss")[-1] < column(run, "loss")[0] / 2


@pytest.fixture(scope="module")
def lines(corpus):
    return (corpus / "test.en").read_text().splitlines()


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
def test_each_feature_gives_the_lines_of_the_cpu(card, request, lines, options):
    options = dict(options)
    models = [request.getfixturevalue("trained_model")] * options.pop("members", 1)
    wanted = Translator(models, device="cpu", precision="fp32", threads=1, **options)
    wanted = wanted.translate(lines)
    for precision, least in ("fp32", 0.95), ("bf16", 0.6):
        translator = Translator(models, device=card, precision=precision, **options)
        for _ in range(2):  # Another thread then replays the graphs.
            alike = sum(map(str.__eq__, translator.translate(lines), wanted))
            assert alike >= least * len(lines) or (precision == "bf16" and "sampling" in options)


@pytest.mark.parametrize("triton", [True, False])
def test_each_architecture_scores_as_on_the_cpu(card, any_checkpoint, lines, monkeypatch, triton):
    def scores(on):
        translator = Translator(any_checkpoint, device=on, precision="fp32", threads=1, max_len_a=0)
        return [best.log_prob for [best] in translator.stream(lines)]

    wanted = on_the_cpu(scores, "cpu")
    monkeypatch.setattr(selection, "runs_triton", lambda _: triton)
    alike = sum(abs(own - other) < 0.01 for own, other in zip(scores(card), wanted, strict=True))
    assert alike >= 0.9 * len(lines)  # Rounding may settle a near tie.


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
