import errno
import fcntl
import os
import socket
import subprocess
import sys
import zlib

import pytest

from nmtkit import files
from nmtkit.checksums import checksum, verify
from nmtkit.errors import NmtkitError
from nmtkit.files import locked, refuse_overwriting, staged

KILLED_HOLDER = """
import fcntl, os, pathlib, socket, sys
from nmtkit import files
code, host, path = sys.argv[1:]
def flock(*_): raise OSError(int(code), "no locks here")
if int(code): fcntl.flock = flock
socket.gethostname = lambda: host
files.LEASE_SECONDS = 0.3
with files.locked(pathlib.Path(path), ""): os.kill(os.getpid(), 9)
"""


def test_a_failed_write_names_the_output_and_leaves_the_old_one(tmp_path):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(OSError, match=f"{path}'$"), staged(path) as partial:
        partial.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_an_output_may_not_replace_the_file_on_standard_input(nmtkit_command, tmp_path):
    (reference := tmp_path / "ref").write_text("a b\n")
    (path := tmp_path / "hyp").write_text("a c\n")
    with path.open() as stdin:
        command = [*nmtkit_command, "score", "-r", reference, "-o", path]
        ended = subprocess.run(command, stdin=stdin, capture_output=True, text=True)
    assert "also an input" in ended.stderr
    assert path.read_text() == "a c\n"


@pytest.mark.parametrize(
    ("code", "host"),
    [(0, socket.gethostname()), (errno.ENOSYS, socket.gethostname()), (errno.ENOLCK, "elsewhere")],
)
def test_a_lock_admits_one_job_and_outlives_none(code, host, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(code, "no locks here")

    if code:
        monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(files, "LEASE_SECONDS", 0.3)
    path = tmp_path / "lock"
    killed = subprocess.run([sys.executable, "-c", KILLED_HOLDER, str(code), host, path])
    assert killed.returncode == -9
    with locked(path, "first"), pytest.raises(NmtkitError, match="busy"), locked(path, "busy"):
        pass
    assert list(tmp_path.iterdir()) == [path]


def test_a_checksum_is_zlibs_and_notices_one_bit(tmp_path):
    data = bytearray(os.urandom(600_000))
    expected = checksum(data[1000:], checksum(data[:1000]))
    assert expected == zlib.crc32(data)
    (path := tmp_path / "file").write_bytes(data)
    verify(path, expected, "")
    data[-1] ^= 1
    path.write_bytes(data)
    with pytest.raises(NmtkitError, match=r"file is damaged.* Copy it again"):
        verify(path, expected, "Copy it again.")


def test_no_output_replaces_a_file_of_a_model_or_of_data(untrained_model, data_folder, tmp_path):
    for folder in untrained_model, data_folder:
        for path in folder.iterdir():
            (link := tmp_path / f"{folder.name}-{path.name}").symlink_to(path)
            for output in path, link:
                with pytest.raises(NmtkitError, match="part of a model or a data folder"):
                    refuse_overwriting([], [output])


def test_no_output_replaces_a_runs_metrics(trained_model):
    with pytest.raises(NmtkitError, match="part of a model"):
        refuse_overwriting([], [trained_model / "metrics.jsonl"])


def test_an_earlier_output_beside_a_model_may_be_replaced(tmp_path):
    (tmp_path / "config.json").write_text('{"format": "nmtkit-checkpoint", "target": "de"}')
    for name in "test.de", "de", "scores.json":
        (tmp_path / name).write_text("old")
        with staged(tmp_path / name) as partial:
            refuse_overwriting([], [tmp_path / name])
            partial.write_text("new")
        assert (tmp_path / name).read_text() == "new"
