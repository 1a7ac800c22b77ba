"""No run is lost: whatever stops it, the same command ends with an unbroken run's weights."""

import os
import resource
import shutil
import signal

import pytest

BUDGET = ("--max-update", 60)


def interrupt(number=signal.SIGINT):
    return lambda _: os.kill(os.getpid(), number)


def test_kill_during_a_save(run, unbroken, spawn, nmtkit_command):
    flags = (*BUDGET, "--save-interval-updates", 1)
    process = spawn([*nmtkit_command, *run.arguments(*flags)])
    spawn.wait_for((run.path / "last").exists)

    def frozen_in_a_save():
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        if any(run.path.glob(".partial-*-checkpoint-*")):
            return True
        process.send_signal(signal.SIGCONT)
        return False

    spawn.wait_for(frozen_in_a_save)
    assert "Another run is using" in run.train(*flags, fails=True)
    process.kill()
    process.wait()

    assert "Resuming from update" in run.train(*BUDGET)
    assert run.weights() == unbroken.weights()
    assert run.column("update") == list(range(1, 61))
    assert run.column("loss") == unbroken.column("loss")
    assert not any(run.path.glob(".partial-*"))


@pytest.mark.parametrize(("number", "update"), [(signal.SIGINT, 7), (signal.SIGTERM, 41)])
def test_a_signal_saves_first(run, unbroken, nmtkit, before_update, number, update):
    before_update({update}, interrupt(number))
    assert nmtkit(*run.arguments(*BUDGET), fails=True).status == 128 + number
    assert run.update_of("last") == update
    run.train(*BUDGET)
    assert run.weights() == unbroken.weights()


def flip_a_bit(folder):
    content = bytearray((folder / "training.safetensors").read_bytes())
    content[-9] ^= 1
    (folder / "training.safetensors").write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda folder: os.truncate(folder / "model.safetensors", 100),
        lambda folder: (folder / "training.json").write_bytes(b"\0\xff"),
        lambda folder: (folder / "SHA256SUMS").unlink(),
    ],
)
def test_a_damaged_checkpoint_falls_back(run, unbroken, damage):
    shutil.copytree(unbroken.path, run.path, symlinks=True)
    damage(damaged := (run.path / "last").resolve())
    notices = run.train(*BUDGET)
    assert f"{damaged} is damaged" in notices and "Falling back to" in notices
    assert run.weights() == unbroken.weights()
    assert damaged.exists()


def test_a_run_with_no_whole_checkpoint_is_not_started_over(run, unbroken):
    shutil.copytree(unbroken.path, run.path, symlinks=True)
    for folder in run.path.glob("checkpoint-*"):
        flip_a_bit(folder)
    assert "No checkpoint" in run.train(*BUDGET, fails=True)
    assert run.weights() == unbroken.weights()


def test_a_failed_write_leaves_the_old_checkpoint(run, unbroken, before_update):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_disk(_):
        room = (run.path / "last" / "training.safetensors").stat().st_size - 1
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))

    before_update({15}, fill_disk)
    try:
        message = run.train(*BUDGET, "--save-interval-updates", 10, fails=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "make room on the disk" in message
    assert run.update_of("last") == 10 and not any(run.path.glob(".partial-*"))
    run.train(*BUDGET)
    assert run.weights() == unbroken.weights()


def test_a_finished_run_is_left_as_it_is(unbroken):
    before = unbroken.snapshot()
    assert "has spent its budget" in unbroken.train(*BUDGET)
    assert "has spent its budget" in unbroken.train(*BUDGET, "--max-time", "1d")
    assert unbroken.snapshot() == before


def test_a_larger_budget_equals_a_run_that_had_it_from_the_start(make_run):
    grown, direct = make_run(), make_run()
    # The warm-up and the first phase would otherwise be shorter under the smaller budget.
    flags = ("--warmup-updates", 5, "--both-directions", 0)
    grown.train("--max-update", 20, *flags)
    assert "The budget has grown" in grown.train("--max-update", 40, *flags)
    direct.train("--max-update", 40, *flags)
    assert grown.weights() == direct.weights()
    assert grown.column("lr") == direct.column("lr")


def test_time_counts_across_restarts(run, before_update, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])

    def take_ten_seconds(_):
        now[0] += 10
        if now[0] == 120:
            interrupt()(None)

    before_update(range(100), take_ten_seconds)
    run.train("--max-time", "5m", fails=True)
    now[0] += 1000
    run.train("--max-time", "5m")
    assert run.column("seconds") == list(range(10, 301, 10))
    assert "has spent its budget" in run.train("--max-time", "300")


def test_another_architecture_is_refused_by_name(unbroken):
    before = unbroken.snapshot()
    assert "--width is 64 there and 128 here" in unbroken.train("--width", 128, fails=True)
    assert unbroken.snapshot() == before


def test_other_data_and_another_tokenizer_are_refused(run, unbroken, nmtkit, corpus, tmp_path):
    def refusal(name, *flags):
        splits = ("--trainpref", corpus / "test", "--validpref", corpus / "valid")
        run.data = tmp_path / name
        nmtkit("preprocess", "-s", "en", "-t", "de", *splits, "--destdir", run.data, *flags)
        return run.train(*BUDGET, fails=True)

    shutil.copytree(unbroken.path, run.path, symlinks=True)
    message = refusal("same", "--bpe", unbroken.path / "last" / "tokenizer.model")
    assert "training or validation data" in message and "the source tokenizer" not in message
    assert "the source tokenizer is not that of" in refusal("other")
    run.path = tmp_path / "tuned"
    assert "tokenizer is not that of" in run.train(
        "--finetune-from-model", unbroken.path, fails=True
    )


def test_fine_tuning_is_a_new_run_that_resumes_exactly(make_run, unbroken, before_update):
    whole, broken = make_run(), make_run()
    flags = ("--finetune-from-model", unbroken.path, "--max-update", 12)
    whole.train(*flags)
    assert whole.column("update") == list(range(1, 13))
    assert whole.column("loss")[0] < unbroken.column("loss")[0] - 1
    before_update({3}, interrupt())
    broken.train(*flags, fails=True)
    broken.train(*flags)
    assert broken.weights() == whole.weights()
    assert "did not start from" in unbroken.train(*flags, fails=True)


def test_a_truecased_model_can_be_fine_tuned_on_other_text(make_run, nmtkit, corpus, tmp_path):
    def preprocess(name, *flags, source="en", fails=False):
        usual = ("-s", source, "-t", "de", "--trainpref", corpus / name, "--holdout", 0)
        return nmtkit("preprocess", *usual, "--destdir", tmp_path / name, *flags, fails=fails)

    general, tuned = make_run(tmp_path / "valid"), make_run(tmp_path / "test")
    preprocess("valid", "--tokenizer", "moses", "--truecase")
    general.train("--max-update", 1)
    preprocess("test", "--bpe", general.path)
    tuned.train("--finetune-from-model", general.path, "--max-update", 1)
    assert tuned.update_of("last") == 1

    reusing = ("test", "--bpe", general.path)
    assert "Leave them out" in preprocess(*reusing, "--truecase", fails=True).stderr
    assert "rules for en, not de" in preprocess(*reusing, source="de", fails=True).stderr
