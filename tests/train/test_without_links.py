"""Runs on file systems, and from archives, that have no symbolic links."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

FLAGS = ("--max-update", 10, "--average-checkpoints", 2, "--save-interval-updates", 3)
LINKS = ("best", "last", "before-decay", "average")


@pytest.fixture(scope="module")
def linked(make_run):
    run = make_run()
    run.train(*FLAGS)
    return run


@pytest.fixture
def weights(nmtkit):
    def of(path):
        folder = json.loads(nmtkit("info", path, "--json").stdout)["path"]
        return Path(folder, "model.safetensors").read_bytes()

    return of


def test_without_links_locks_or_permissions(
    run, linked, nmtkit, weights, monkeypatch, before_update
):
    def unsupported(*_, **__):
        raise OSError(errno.ENOSYS, "Function not implemented")

    for name in "os.symlink", "os.link", "os.chmod", "fcntl.flock":
        monkeypatch.setattr(name, unsupported)
    before_update({4}, lambda _: os.kill(os.getpid(), signal.SIGTERM))
    run.train(*FLAGS, fails=True)
    assert "Resuming from update 4" in run.train(*FLAGS)
    assert "has spent its budget" in run.train(*FLAGS)
    for name in "", "best", "last", "before-decay", "average", "best/config.json":
        assert weights(run.path / name) == weights(linked.path / name)
    assert len(nmtkit("translate", "-m", run.path / "best", stdin="A dog.\n").lines) == 1


def dropped(link, target):
    """By `rsync -r`."""


def copied(link, target):
    """By `zip -r` and `scp -r`."""
    shutil.copytree(link.with_name(target), link)


def written_out(link, target):
    """By Python's zipfile, and git on Windows."""
    link.write_text(target)


@pytest.mark.parametrize("fate", [dropped, copied, written_out])
def test_a_copy_without_its_links(run, linked, weights, fate):
    shutil.copytree(linked.path, run.path, ignore=shutil.ignore_patterns(*LINKS, ".*"))
    for name in LINKS:
        fate(run.path / name, (linked.path / name).readlink().name)
    for name in "", *LINKS:
        assert weights(run.path / name) == weights(linked.path / name)
    assert "The budget has grown" in run.train("--max-update", 14)
    assert [run.update_of(name) for name in ("best", "last")] == [14, 14]
    assert weights(run.path / "average") != weights(linked.path / "average")


def test_a_folder_in_place_of_a_link_is_kept_if_it_holds_anything_else(run, linked):
    shutil.copytree(linked.path, run.path)
    (run.path / "best" / "notes.txt").write_text("mine")
    assert "best should be a link" in run.train(*FLAGS, fails=True)
    assert (run.path / "best" / "notes.txt").read_text() == "mine"
