"""Jobs on file systems that are not a local disk."""

import errno
import os
from pathlib import Path

import pytest


def refuse(*_, **__):
    raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))


def like_nfs(patch):
    """An open file that is deleted stays under another name until it is closed."""
    unlink = os.unlink

    def unlink_or_rename(name, *, dir_fd=None):
        path = Path(f"/proc/self/fd/{dir_fd}" if dir_fd else "", name).resolve()
        if path in {each.resolve() for each in Path("/proc/self/fd").iterdir()}:
            path.rename(path.with_name(f".nfs{path.stat().st_ino}"))
        else:
            unlink(name, dir_fd=dir_fd)

    patch.setattr(os, "unlink", unlink_or_rename)


def without_locks_or_links(patch):
    for name in "fcntl.flock", "os.link", "os.symlink", "os.pread":
        patch.setattr(name, refuse)


@pytest.mark.parametrize("file_system", [like_nfs, without_locks_or_links])
def test_jobs_finish_and_leave_nothing_behind(
    nmtkit, corpus, untrained_model, tmp_path, monkeypatch, file_system
):
    monkeypatch.chdir(tmp_path)
    file_system(monkeypatch)
    for _ in "new", "replaced":
        nmtkit("preprocess", "-s", "en", "-t", "de", "--trainpref", corpus / "valid")
        options = "-m", untrained_model, "--max-len-b=1", "--beam=1"
        nmtkit("translate", *options, "-i", corpus / "test.en", "-o", "out")
        assert len(Path("out").read_text().splitlines()) == 40
        assert {path.name for path in tmp_path.iterdir()} == {"data-bin", "out"}
        assert not list(tmp_path.glob("data-bin/.*"))
