"""`translate -i FILE -o FILE`: killed, changed, sharded and spread over ranks."""

import shutil
import signal
import stat
import subprocess
import sys
import time

import pytest

from nmtkit.files import locked
from nmtkit.jobs import formats
from nmtkit.jobs.source import Source
from nmtkit.translate.pipeline import _Input
from nmtkit.translate.segments import line_blocks

SAMPLING = ["--sampling", "--sampling-topk", "5", "--temperature", "2", "--format", "jsonl"]


@pytest.fixture
def job(trained_model, corpus, tmp_path):
    lines = (corpus / "train.en").read_text().splitlines(keepends=True)
    (tmp_path / "in").write_text("".join(lines[:900]))
    return ["translate", "-m", str(trained_model), "-i", str(tmp_path / "in")]


@pytest.fixture
def stop_after_two_blocks(nmtkit, monkeypatch):
    def run(*arguments):
        write = formats.Formatter.write

        def write_or_stop(self, block, translations):
            if block.first >= 512:
                raise KeyboardInterrupt
            return write(self, block, translations)

        with monkeypatch.context() as patch:
            patch.setattr(formats.Formatter, "write", write_or_stop)
            nmtkit(*arguments, fails=True)

    return run


def test_after_a_kill_it_goes_on_to_the_same_bytes(nmtkit, nmtkit_command, job, tmp_path):
    (tmp_path / "in").write_text((tmp_path / "in").read_text() * 6)
    command = [*job, *SAMPLING, "-o", str(out := tmp_path / "out")]
    with subprocess.Popen([*nmtkit_command, *command]) as process:
        while not any(path.stat().st_size for path in tmp_path.glob("out.*/*/*.jsonl")):
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert not out.exists()
    nmtkit(*command, "--threads", 3)
    assert out.read_text() == nmtkit(*job, *SAMPLING).stdout
    assert {path.name for path in tmp_path.iterdir()} == {"in", "out"}


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_a_torn_block_is_done_again(nmtkit, stop_after_two_blocks, job, tmp_path, precision):
    job += ["--format", "jsonl", "--beam", "1", "--precision", precision]
    stop_after_two_blocks(*job, "-o", out := tmp_path / "out")
    [journal] = tmp_path.glob("out.*/*/*.jsonl")
    journal.write_bytes(journal.read_bytes()[:-100])
    assert "Going on after 256 lines" in nmtkit(*job, "-o", out).stderr
    assert out.read_text() == nmtkit(*job).stdout


def test_a_damaged_block_is_done_again(nmtkit, stop_after_two_blocks, job, tmp_path):
    stop_after_two_blocks(*job, "--beam=1", "-o", out := tmp_path / "out")
    [journal] = tmp_path.glob("out.*/*/*.jsonl")
    assert stat.S_IMODE(journal.parent.stat().st_mode) == 0o700
    journal.write_bytes(journal.read_bytes().replace(b"en", b"eo", 1))
    said = nmtkit(*job, "--beam=1", "-o", out).stderr
    assert "is damaged" in said and "Going on after 256 lines" in said
    assert out.read_text() == nmtkit(*job, "--beam=1").stdout


@pytest.mark.parametrize("to_file", [False, True])
@pytest.mark.parametrize(
    ("moment", "change"),
    [
        ((Source, "scan"), lambda text: "".join(text.splitlines(keepends=True)[:512])),
        ((Source, "scan"), str.swapcase),
        ((formats.Formatter, "write"), lambda _: "Other text.\n"),
    ],
    ids=["shrinks", "same size", "while translating"],
)
def test_input_that_changes_is_an_error(nmtkit, job, tmp_path, to_file, moment, change):
    original, changed = getattr(*moment), change((tmp_path / "in").read_text())

    def then_change(*arguments):
        result = original(*arguments)
        (tmp_path / "in").write_text(changed)
        return result

    job += ["--beam=1", *["-o", tmp_path / "out"] * to_file]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(*moment, then_change)
        assert "changed while it was read" in nmtkit(*job, fails=True).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("change", ["input", "setting", "model", "glossary"])
def test_a_change_is_noticed(nmtkit, stop_after_two_blocks, job, untrained_model, tmp_path, change):
    (terms := tmp_path / "terms").write_text("child\tKind\n")
    job += ["--glossary", terms, "--beam", 1]
    stop_after_two_blocks(*job, "-o", out := tmp_path / "out")
    if change == "input":
        (tmp_path / "in").write_text("The" + (tmp_path / "in").read_text()[3:].replace("a", "e", 1))
    elif change == "setting":
        job += ["--max-len-b", 0]
    elif change == "model":
        job[2] = untrained_model
    else:
        terms.write_text("child\tGast\n")
    assert "changed since the unfinished run" in nmtkit(*job, "-o", out).stderr
    assert out.read_text() == nmtkit(*job).stdout


def test_nothing_is_overwritten(nmtkit, job, tmp_path):
    assert "also an input" in nmtkit(*job, "-o", tmp_path / "in", fails=True).stderr
    (partial := tmp_path / "out.nmtkit-partial").mkdir()
    with locked(partial / "lock", ""):
        assert "Another nmtkit" in nmtkit(*job, "-o", tmp_path / "out", fails=True).stderr


def test_no_file_of_a_model_or_data_folder_is_overwritten(
    nmtkit, untrained_model, data_folder, tmp_path
):
    model = shutil.copytree(untrained_model, tmp_path / "model")
    data = shutil.copytree(data_folder, tmp_path / "data")
    translate = "translate", data, "-m", model, "--beam=1", "--max-len-b=1"
    for path in [*model.iterdir(), *data.iterdir()]:
        for command in (*translate, "-o"), (*translate, "--report"), ("train-bpe", "-", "-o"):
            assert str(path) in nmtkit(*command, path, stdin="a b c\n", fails=True).stderr
    for _ in "new", "replaced":
        nmtkit(*translate, "-o", data / "hyp.de")


def test_shards_join_to_the_whole(nmtkit, job, tmp_path):
    for shard in range(5):
        nmtkit(*job, *SAMPLING, "--num-shards", 5, "--shard-id", shard, "-o", tmp_path / f"{shard}")
    joined = "".join((tmp_path / f"{shard}").read_text() for shard in range(5))
    assert joined == nmtkit(*job, *SAMPLING).stdout


def test_two_ranks_finish_what_one_began(nmtkit, stop_after_two_blocks, job, tmp_path):
    stop_after_two_blocks(*job, *SAMPLING, "-o", out := tmp_path / "out")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*torchrun, *loopback, "-m", "nmtkit", *job, *SAMPLING, "-o", out]
    subprocess.run(command, check=True, timeout=200)
    assert out.read_text() == nmtkit(*job, *SAMPLING).stdout


def test_long_lines_make_short_blocks():
    assert list(map(len, line_blocks(["a"] * 300 + ["a" * 60_000] * 5))) == [256, 46, 2, 1]


def test_a_second_sigterm_does_not_cut_the_ending_short(nmtkit, untrained_model, monkeypatch):
    close, closed = _Input.close, []

    def terminated_again(current):
        signal.raise_signal(signal.SIGTERM)
        closed.append(close(current))

    monkeypatch.setattr(formats.Formatter, "write", lambda *_: signal.raise_signal(signal.SIGTERM))
    monkeypatch.setattr(_Input, "close", terminated_again)
    outcome = nmtkit("translate", "-m", untrained_model, "--raw", stdin="Hello\n", fails=True)
    assert (outcome.status, len(closed)) == (128 + signal.SIGTERM, 1)
