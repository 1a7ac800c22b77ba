"""Data-parallel training, in real processes."""

import os
import signal
import socket
import subprocess
import sys

import pytest

BUDGET = ("--max-update", 60)


@pytest.fixture(scope="module")
def one_rank(make_run):
    run = make_run()
    run.train(*BUDGET, "--update-freq", 2)
    return run


@pytest.fixture
def start_two(spawn, nmtkit_command):
    """Without torchrun, which would itself end a rank that failed to stop."""

    def start(arguments):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        shared = os.environ | {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port),
            "WORLD_SIZE": "2",
        }
        return [spawn([*nmtkit_command, *arguments], env=shared | {"RANK": rank}) for rank in "01"]

    return start


def test_two_ranks_equal_one_with_twice_the_batches(run, one_rank):
    launcher = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
    command = [*launcher, "--local-addr=127.0.0.1", "-m", "nmtkit", *run.arguments(*BUDGET)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr
    assert ended.stderr.count("The model is") == 1
    assert run.weights() == one_rank.weights()


def test_a_dead_rank_stops_the_other_and_one_rank_goes_on(run, one_rank, start_two, spawn):
    leader, follower = start_two(run.arguments(*BUDGET, "--save-interval-updates", 1))
    spawn.wait_for((run.path / "last").exists)
    follower.kill()
    message = leader.communicate(timeout=60)[1]
    assert leader.returncode == 1
    assert "Another rank has stopped" in message and "Traceback" not in message
    assert "Resuming" in run.train(*BUDGET, "--update-freq", 2)
    assert run.weights() == one_rank.weights()


def test_a_signal_to_any_rank_saves_and_stops_all(run, start_two, spawn, before_update):
    before_update({2}, lambda _: os.kill(os.getpid(), signal.SIGINT))
    flags = ("--max-time", "1h")
    run.train(*flags, fails=True)
    ranks = start_two(run.arguments(*flags))
    spawn.wait_for(lambda: (run.path / "metrics.jsonl").read_text().count("\n") > 4)
    ranks[1].terminate()
    assert [rank.wait(timeout=60) for rank in ranks] == [128 + signal.SIGTERM] * 2
    assert run.column("update") == list(range(1, run.update_of("last") + 1))


@pytest.mark.parametrize("size", ["4", "", "auto"])
def test_a_world_size_without_a_launcher_works_alone(run, monkeypatch, size):
    monkeypatch.setenv("WORLD_SIZE", size)
    assert ("works alone" in run.train("--max-update", 1)) == (size == "4")
    assert run.update_of("last") == 1


def test_a_save_that_torchrun_would_cut_short_is_announced(run, monkeypatch):
    from nmtkit.train.run_folder import RunFolder

    now, save = [0.0], RunFolder.save

    def slow_save(*arguments):
        now[0] += 40
        save(*arguments)

    def tick():
        now[0] += 1e-6
        return now[0]

    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "1")
    monkeypatch.setattr("time.monotonic", tick)
    monkeypatch.setattr(RunFolder, "save", slow_save)
    assert run.train("--max-update", 3).count("TORCH_ELASTIC_SHUTDOWN_TIMEOUT=160") == 1
