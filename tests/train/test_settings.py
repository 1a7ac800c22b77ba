"""A run records its settings, keeps them, and is never passed off as one with others."""

import json
import os
import shutil
import signal

import pytest

BUDGET = ("--max-update", 8)
RECIPE = ("--lr", 0.002, "--dropout", 0.3, "--seed", 7, "--sampling-temperature", "inf")


@pytest.fixture(scope="module")
def finished(make_run):
    run = make_run()
    run.train(*BUDGET, *RECIPE)
    return run


@pytest.fixture
def copy(run, finished):
    shutil.copytree(finished.path, run.path, symlinks=True)
    return run


@pytest.fixture
def interrupted(run, before_update):
    before_update({3}, lambda _: os.kill(os.getpid(), signal.SIGINT))
    run.train(*BUDGET, *RECIPE, "--keep-checkpoints", 9, fails=True)
    return run


def training(nmtkit, path):
    text = nmtkit("info", path, "--json").stdout
    return json.loads(text, parse_constant=pytest.fail)["training"]


def test_info_shows_the_resolved_settings(nmtkit, finished):
    settings = training(nmtkit, finished.path)["settings"]
    assert settings["data"] == str(finished.data)
    assert settings["version"] in nmtkit("--version").stdout
    rows = [line.split() for line in nmtkit("info", finished.path).lines]
    shown = "--seed 7, --lr 0.002, --label-smoothing 0.1, --both-directions 0.3, --max-update 8"
    assert all(each.split() in rows for each in shown.split(", "))


def test_resuming_without_the_flags_keeps_them(interrupted, finished, nmtkit):
    bare = ("train", "--save-dir", interrupted.path, "--threads", 1, "--device", "cpu")
    notices = nmtkit(*bare, *BUDGET).stderr
    assert "keeps its own settings: --lr 0.002, --dropout 0.3" in notices
    assert "Changing" not in notices
    assert interrupted.weights() == finished.weights()
    assert (interrupted.path / "checkpoint-0001").exists()


def test_a_change_in_an_unfinished_run_is_announced_and_recorded(interrupted, nmtkit, tmp_path):
    (tmp_path / "run.toml").write_text("seed = 1")  # The default, but asked for.
    notices = interrupted.train(*BUDGET, "--lr", 0.001, "--config", tmp_path / "run.toml")
    assert "Changing --lr from 0.002 to 0.001." in notices
    assert "Changing --seed from 7 to 1." in notices
    assert interrupted.column("lr")[2:4] == [0.002, 0.001]
    assert "--lr from 0.002 to 0.001, after update 3" in nmtkit("info", interrupted.path).stdout


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (("--lr", 0.01, "--seed", 1), "--lr from 0.002 to 0.01, --seed from 7 to 1"),
        (("--weight-decay", 0), "--weight-decay from automatic to 0"),
        (("--max-tokens", 512), "--max-tokens from 256 to 512"),
        (("--max-update", 4), "--max-update from 8 to 4"),
    ],
)
def test_a_change_in_a_finished_run_is_refused(finished, flags, named):
    before = finished.snapshot()
    message = finished.train(*BUDGET, *flags, fails=True)
    assert named in message and "--save-dir" in message and "--restart-if-changed" in message
    assert finished.snapshot() == before


def test_spelling_out_a_default_is_no_change(finished):
    assert "has spent its budget" in finished.train(*BUDGET, *RECIPE, "--label-smoothing", 0.1)


def test_a_larger_budget_continues_a_finished_run_and_may_change_it(copy, nmtkit):
    assert "The budget has grown" in copy.train("--max-update", 12, "--dropout", 0.1)
    found = training(nmtkit, copy.path / "last")
    assert found["updates"] == 12 and found["settings"]["seed"] == 7
    changes = [(each["name"], each["old"], each["new"]) for each in found["changes"]]
    assert changes == [("dropout", 0.3, 0.1), ("max_update", 8, 12)]


def test_starting_again_deletes_nothing_and_happens_once(copy, finished, make_run):
    restart = (*BUDGET, "--restart-if-changed")
    assert "has spent its budget" in copy.train(*restart, *RECIPE)
    assert "must divide" in copy.train(*restart, "--heads", 3, fails=True)
    assert copy.weights() == finished.weights()

    assert f"The earlier run is now {copy.path / 'earlier-1'}" in copy.train(*restart)
    assert "has spent its budget" in copy.train(*restart)
    fresh = make_run()
    fresh.train(*BUDGET)
    assert copy.weights() == fresh.weights() and copy.column("loss") == fresh.column("loss")
    assert "earlier-2" in copy.train(*restart, "--heads", 2)
    assert "earlier-3" in copy.train(*restart)

    copy.path /= "earlier-1"
    assert copy.weights() == finished.weights() and copy.entries() == finished.entries()
    assert "has spent its budget" in copy.train(*BUDGET, *RECIPE)


def test_a_run_without_settings_says_so_and_records_them_from_there(copy, nmtkit):
    from nmtkit.checksums import write_sha256sums

    for folder in copy.path.glob("checkpoint-*"):
        (folder / "settings.json").unlink()
        (folder / "SHA256SUMS").unlink()
        write_sha256sums(folder)
    assert training(nmtkit, copy.path)["settings"] is None
    assert "may have been trained with another --lr" in copy.train(*BUDGET, "--lr", 0.1)
    copy.train("--max-update", 10)
    assert "not recorded before update 4" in nmtkit("info", copy.path / "last").stdout
