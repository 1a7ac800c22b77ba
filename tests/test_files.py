import errno
import subprocess

import pytest

from nmtkit.files import staged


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
