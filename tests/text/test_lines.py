import gzip
import os
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xopen import xopen

from nmtkit.errors import NmtkitError
from nmtkit.text import lines as module
from nmtkit.text.lines import clean_text, open_output, read_blocks, read_lines, read_parallel

COMPRESSIONS = [".gz", ".xz", ".zst", ".bz2"]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="text"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", []),
        ("\ufeff", []),
        ("\n", [""]),
        ("a\n\nb", ["a", "", "b"]),
        ("BZh is no archive\n", ["BZh is no archive"]),
        ("BZh9\n", ["BZh9"]),
        ("\ufeffa\r\n\r\n\ufeffb\r\n", ["a", "", "b"]),
        ("a\r\nb\r", ["a", "b"]),
        ("a\rb\0c\fd\x85e\u2028f\n", ["a b c d e f"]),
        ("\t  e\u0301\tb \n", ["\t  e\u0301\tb "]),
    ],
)
def test_only_lf_ends_a_line(saved, content, expected):
    assert list(read_lines(saved(content))) == expected


@settings(derandomize=True, deadline=None)
@given(
    lines=st.lists(st.text(st.sampled_from("a é語😀\t\r\0\x85\u2028"), max_size=6), max_size=6),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-16", "utf-32"]),
    read_bytes=st.integers(1, 20),
)
def test_lines_do_not_depend_on_where_reads_end(
    tmp_path_factory, lines, line_end, encoding, read_bytes
):
    path = tmp_path_factory.getbasetemp() / "lines"
    path.write_bytes("".join(line + line_end for line in lines).encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "_READ_BYTES", read_bytes)
        assert list(read_lines(path, encoding)) == [clean_text(line + line_end) for line in lines]


@pytest.mark.parametrize("repeats", [1, 300_000])
def test_lines_that_end_in_cr_alone_are_named(saved, repeats):
    with pytest.raises(NmtkitError, match="CR alone"):
        list(read_lines(saved("one\rtwo\r" * repeats)))


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("windows-1252", 100_001)])
def test_another_encoding_needs_the_option(saved, encoding, line):
    path = saved(("plain\n" * 100_000 + "café\n").encode(encoding))
    with pytest.raises(NmtkitError, match=rf"{path}, line {line}: .*--encoding"):
        list(read_lines(path))
    assert list(read_lines(path, encoding))[-2:] == ["plain", "café"]


def test_a_character_cut_by_the_end_of_the_file_is_an_error(saved):
    with pytest.raises(NmtkitError, match="line 2"):
        list(read_lines(saved("a\né".encode()[:-1])))


@pytest.mark.parametrize("encoding", ["utf-9", "base64"])
def test_an_unknown_encoding_is_refused(saved, encoding):
    with pytest.raises(NmtkitError, match=f"--encoding {encoding} is unknown"):
        list(read_lines(saved("a\n"), encoding))


def test_the_line_limit_counts_bytes_without_the_line_end(saved):
    longest = "é" * 500_000
    assert list(read_lines(saved(f"a\r\n{longest}\r\n"))) == ["a", longest]
    with pytest.raises(NmtkitError, match=r"line 2: .* 1,000,000 bytes"):
        list(read_lines(saved(f"a\n{longest}x\nb\n")))


def test_an_endless_line_is_refused(saved):
    endless = gzip.compress(b"x" * 2_000_000) + b"reading this far would be an error"
    with pytest.raises(NmtkitError, match="longer than"):
        list(read_lines(saved(endless, "text.gz")))


@pytest.mark.parametrize("suffix", COMPRESSIONS)
def test_compressed_files_round_trip_and_damage_is_an_error(tmp_path, saved, suffix):
    path, lines = tmp_path / f"text{suffix}", [f"línea {n}" for n in range(5000)]
    with open_output(path) as output:
        output.writelines(f"{line}\n" for line in lines)
    with xopen(path) as file:
        assert file.read().splitlines() == list(read_lines(path)) == lines
    whole = path.read_bytes()
    assert list(read_lines(saved(whole + whole, "joined"))) == lines + lines
    for damaged in (whole[:-9], b"plain text\n"):
        with pytest.raises(NmtkitError, match="cut short or damaged"):
            list(read_lines(saved(damaged, path.name)))


def test_an_open_pipe_is_answered_at_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    answered, in_time = threading.Event(), []

    def write():
        with pipe.open("wb", buffering=0) as file:
            file.write(b"a\nb")
            in_time.append(answered.wait(20))
            file.write(b"c\n")

    threading.Thread(target=write).start()
    blocks = read_blocks(pipe)
    assert next(blocks) == ["a"]
    answered.set()
    assert list(blocks) == [["bc"]]
    assert in_time == [True]


def test_unequal_files_give_both_counts(saved):
    short, long, padded = saved("a\n", "short"), saved("a\n\nc\n", "long"), saved("a\n\n\n", "pad")
    with pytest.raises(NmtkitError, match=r"short has 1, .*long has 3\."):
        list(read_parallel([short, long]))
    with pytest.raises(NmtkitError, match=r"pad has 3 \(the last 2 blank\), .*short has 1"):
        list(read_parallel([padded, short]))


def test_a_failed_write_leaves_the_old_file(tmp_path, saved):
    path = saved("old\n")
    with pytest.raises(KeyboardInterrupt), open_output(path) as output:
        output.write("new\n")
        raise KeyboardInterrupt
    assert path.read_text() == "old\n"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_is_not_read_as_spaced_letters(tmp_path, encoding):
    (path := tmp_path / "text").write_text("Hello\nthere\n", encoding)
    with pytest.raises(NmtkitError, match=r"line 1: .*--encoding"):
        list(read_lines(path))
    assert list(read_lines(path, encoding)) == ["Hello", "there"]


@pytest.mark.parametrize("lines", [0, 100_000, 300_000])
def test_a_file_that_shrinks_or_grows_while_it_is_read_is_an_error(tmp_path, lines):
    (path := tmp_path / "text").write_text("line\n" * 200_000)
    blocks = read_blocks(path)
    next(blocks)
    path.write_text("line\n" * lines)
    with pytest.raises(NmtkitError, match="text changed while it was read"):
        next(blocks)


def test_a_private_output_is_private_while_it_is_written(tmp_path):
    (path := tmp_path / "out").touch(0o600)
    with open_output(path):
        assert [each.stat().st_mode & 0o777 for each in tmp_path.iterdir()] == [0o600, 0o600]
