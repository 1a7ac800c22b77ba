import json
import os
import shutil
import signal

import numpy as np
import pytest

from nmtkit.models.checkpoint import Checkpoint


def test_what_a_run_leaves(unbroken):
    assert [unbroken.update_of(name) for name in ("last", "best")] == [60, 60]
    assert (unbroken.path / "learning-curves.png").read_bytes().startswith(b"\x89PNG")
    assert all(entry["tokens_per_second"] > 0 for entry in unbroken.entries())
    modes = {file.stat().st_mode for file in (unbroken.path / "last").iterdir()}
    assert len(modes) == 1


def test_old_checkpoints_go_and_the_average_is_of_the_last(run, before_update):
    run.train("--max-update", 12, "--save-interval-updates", 1, "--average-checkpoints", 3)
    kept = sorted(run.path.glob("checkpoint-*"))
    assert [run.update_of(folder) for folder in kept] == [5, 10, 11, 12]
    assert run.update_of("before-decay") == 5
    parts = [Checkpoint.load(folder).weights for folder in kept[1:]]
    for name, values in Checkpoint.load(run.path / "average").weights.items():
        np.testing.assert_allclose(values, np.mean([part[name] for part in parts], 0), atol=1e-6)

    run.train("--max-update", 12, "--average-checkpoints", 2)
    assert [folder.name for folder in run.path.glob("average-*")] == ["average-0011-to-0012"]

    before_update({2}, lambda _: os.kill(os.getpid(), signal.SIGINT))
    assert "stays as average-0011-to-0012" in run.train("--max-update", 14, fails=True)
    assert [folder.name for folder in run.path.glob("average*")] == ["average-0011-to-0012"]


def test_files_of_others_are_never_deleted(run, unbroken):
    shutil.copytree(unbroken.path, run.path, symlinks=True)
    shutil.copytree(run.path / "before-decay", run.path / "checkpoint-0100")
    (run.path / "checkpoint-500").mkdir()
    for name in ("notes.txt", ".partial-1-hyp.de", "checkpoint-500/model.bin", "last/hyp.de"):
        (run.path / name).write_text("mine")
    theirs = [
        *(run.path / "last").resolve().iterdir(),
        *run.path.glob("checkpoint-0100/*"),
        *(
            run.path / name
            for name in ("notes.txt", ".partial-1-hyp.de", "checkpoint-500/model.bin")
        ),
    ]
    assert "The budget has grown" in run.train("--max-update", 70, "--save-interval-updates", 9)
    assert all(path.exists() for path in theirs)


@pytest.mark.parametrize("name", ["metrics.jsonl", "best", "checkpoint-500"])
def test_a_name_that_another_program_took_is_refused(run, name):
    run.path.mkdir()
    (run.path / name).write_text("mine")
    assert f"{name} was not made by" in run.train("--max-update", 1, fails=True)
    assert [path.read_text() for path in run.path.iterdir()] == ["mine"]


def test_a_newer_format_is_refused(run, unbroken):
    from nmtkit.checksums import write_sha256sums

    shutil.copytree(unbroken.path, run.path, symlinks=True)
    file = run.path / "last" / "training.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 2}))
    (file.parent / "SHA256SUMS").unlink()
    write_sha256sums(file.parent)
    assert "Upgrade nmtkit" in run.train(fails=True)


def test_tensorboard_gets_the_same_figures(run, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run.train("--max-update", 4, "--tensorboard-logdir", tmp_path)
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(run.column("loss"))


@pytest.mark.parametrize(
    ("name", "message"), [("best", "--finetune-from-model"), ("metrics.jsonl", "is a file")]
)
def test_a_checkpoint_or_a_file_is_no_run_folder(run, unbroken, name, message):
    before = unbroken.snapshot()
    run.path = unbroken.path / name
    assert message in run.train("--max-update", 1, fails=True)
    assert unbroken.snapshot() == before


def test_damaged_metrics_do_not_stop_a_run(run, unbroken):
    shutil.copytree(unbroken.path, run.path, symlinks=True)
    first, second, *rest = (run.path / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    holed = first[:20] + bytes(50) + second[20:]
    (run.path / "metrics.jsonl").write_bytes(b"".join([holed, *rest, first[:20]]))
    assert "metrics.jsonl, line 1: damaged" in run.train("--max-update", 61)
    assert run.column("update") == list(range(3, 62))


def flips(file):
    """Put the file through every change of one bit, and then mend it."""
    whole = file.read_bytes()
    for place in range(8 * len(whole)):
        content = bytearray(whole)
        content[place // 8] ^= 1 << place % 8
        file.write_bytes(content)
        yield place
    file.write_bytes(whole)


def test_no_flipped_bit_in_the_metrics_is_believed(unbroken, tmp_path):
    from nmtkit.train.reporting import read_entries

    file = tmp_path / "metrics.jsonl"
    file.write_text((unbroken.path / "metrics.jsonl").read_text().splitlines()[-1])
    assert len(read_entries(file)) == 1
    assert [place for place in flips(file) if read_entries(file)] == []


def test_no_flipped_bit_in_the_checksums_is_believed(tmp_path):
    from nmtkit.checksums import verified_files, write_sha256sums

    (tmp_path / "training.json").write_text("{}")
    write_sha256sums(tmp_path)
    assert [place for place in flips(tmp_path / "SHA256SUMS") if verified_files(tmp_path)] == []
    assert verified_files(tmp_path)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("training.json", '0002"\n', '0003"\n'), ("settings.json", '"seed": 1', '"seed": 3')],
)
def test_a_flipped_bit_in_a_record_is_noticed(run, unbroken, nmtkit, name, old, new):
    shutil.copytree(unbroken.path, run.path, symlinks=True)
    file = run.path / "last" / name
    file.write_text(file.read_text().replace(old, new))
    described = nmtkit("info", run.path)
    assert "is damaged" in described.stderr and "--seed" not in described.stdout
    assert "checkpoint-0002 is damaged" in run.train("--max-update", 60)
    assert run.weights() == unbroken.weights()


def test_a_damaged_average_is_not_passed_as_new(run, unbroken):
    shutil.copytree(unbroken.path, run.path, symlinks=True)
    flags = ("--max-update", 60, "--average-checkpoints", 2)
    run.train(*flags)
    os.truncate(run.path / "average" / "model.safetensors", 100)
    assert "average-0001-to-0002 is damaged" in run.train(*flags, fails=True)
