"""A very small model, and a view of the run folder that it is trained into."""

import json
import subprocess
import time

import pytest
from safetensors.numpy import load_file

SMALL = (
    *("--encoder-layers", 1, "--decoder-layers", 1, "--width", 64, "--feed-forward-width", 64),
    *("--max-tokens", 256, "--threads", 1, "--device", "cpu", "--log-interval", 1),
)


class Run:
    def __init__(self, nmtkit, data, path):
        self.nmtkit, self.data, self.path = nmtkit, data, path

    def arguments(self, *flags):
        return list(map(str, ("train", self.data, "--save-dir", self.path, *SMALL, *flags)))

    def train(self, *flags, fails=False):
        return self.nmtkit(*self.arguments(*flags), fails=fails).stderr

    def weights(self, name="last"):
        arrays = load_file(self.path / name / "model.safetensors")
        return {key: values.tobytes() for key, values in arrays.items()}

    def update_of(self, name):
        return json.loads((self.path / name / "training.json").read_text())["progress"]["updates"]

    def entries(self):
        return list(map(json.loads, (self.path / "metrics.jsonl").read_text().splitlines()))

    def column(self, key):
        return [entry[key] for entry in self.entries() if key in entry]

    def snapshot(self):
        paths = (self.path, *self.path.rglob("*"))
        return {path: path.lstat().st_mtime_ns for path in paths}


@pytest.fixture(scope="session")
def make_run(nmtkit, data_folder, tmp_path_factory):
    return lambda data=data_folder: Run(nmtkit, data, tmp_path_factory.mktemp("run") / "saved")


@pytest.fixture
def run(make_run):
    return make_run()


@pytest.fixture(scope="session")
def unbroken(make_run):
    """Sixty updates in one go. Tests only read it."""
    run = make_run()
    run.train("--max-update", 60)
    return run


@pytest.fixture
def before_update(monkeypatch):
    """Have `action(learner)` called before the learner's Nth update from now, for each N given."""
    from nmtkit.train.learner import Learner

    def arrange(numbers, action):
        update, calls = Learner.update, []

        def intercepted(learner, *arguments):
            calls.append(None)
            if len(calls) in numbers:
                action(learner)
            return update(learner, *arguments)

        monkeypatch.setattr(Learner, "update", intercepted)

    return arrange


@pytest.fixture
def spawn():
    """Start processes, and wait for things that they do. None outlives the test."""
    started = []

    def start(command, **options):
        started.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options))
        return started[-1]

    def wait_for(condition):
        deadline = time.monotonic() + 300
        while not condition():
            for process in started:
                assert process.poll() is None, process.stderr.read()
            assert time.monotonic() < deadline
            time.sleep(0.001)

    start.wait_for = wait_for
    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stderr.close()
