"""Fixtures for all tests: the command, and a corpus, data folder and models to run it on."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import pytest

from nmtkit.cli.main import main

ROOT = Path(__file__).parent.parent
COMMAND = (sys.executable, "-m", "nmtkit")

if os.environ.get("NMTKIT_TEST_DEVICE", "cpu") == "cpu":  # `make test-gpu` sets it.
    os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1")


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def lines(self):
        return self.stdout.split("\n")[:-1]


def as_bytes(text):
    return text.encode() if isinstance(text, str) else text


def checked(status, stdout, stderr, fails):
    outcome = Outcome(status, stdout.decode(), stderr.decode())
    assert "Traceback" not in outcome.stderr, outcome.stderr
    assert (status != 0) == fails, f"exit status {status}\n{outcome.stderr}"
    return outcome


@pytest.fixture(scope="session")
def nmtkit():
    """Run the command in this process, and check that it succeeds, or that it `fails`."""

    def run(*arguments, stdin="", fails=False):
        with ExitStack() as stack:
            patch = stack.enter_context(pytest.MonkeyPatch.context())
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (folder / "stdin").write_bytes(as_bytes(stdin))
            # Real files, so that the streams have descriptors as they do in a shell.
            for name, mode in {"stdin": "r", "stdout": "w", "stderr": "w"}.items():
                stream = stack.enter_context((folder / name).open(mode, encoding="utf-8"))
                patch.setattr(sys, name, stream)
            with pytest.raises(SystemExit) as ended:
                main([str(argument) for argument in arguments], prog_name="nmtkit")
            sys.stdout.flush()
            sys.stderr.flush()
            written = [(folder / name).read_bytes() for name in ("stdout", "stderr")]
        return checked(ended.value.code or 0, *written, fails)

    return run


@pytest.fixture(scope="session")
def nmtkit_process():
    """The same in a process of its own, with `env` added to the environment."""

    def run(*arguments, stdin="", fails=False, env=None, cwd=None):
        ended = subprocess.run(
            [*COMMAND, *map(str, arguments)],
            input=as_bytes(stdin),
            capture_output=True,
            env=os.environ | (env or {}),
            cwd=cwd,
            timeout=300,
        )
        return checked(ended.returncode, ended.stdout, ended.stderr, fails)

    return run


@pytest.fixture(scope="session")
def nmtkit_command():
    """The start of a command line, for tests that drive pipes or signals themselves."""
    return COMMAND


@pytest.fixture(scope="session")
def on_terminal():
    """Run the command with a terminal as stdout and stderr, and return the little that it shows."""

    def run(*arguments):
        screen, terminal = os.openpty()
        command, env = [*COMMAND, *arguments], os.environ | {"TERM": "xterm"}
        subprocess.run(command, stdout=terminal, stderr=terminal, env=env, check=True, timeout=120)
        os.close(terminal)
        shown = b""
        with os.fdopen(screen, "rb", 0) as reader, suppress(OSError):  # Linux ends it with EIO.
            while chunk := reader.read(4096):
                shown += chunk
        return shown

    return run


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """A folder with train (2,000 pairs), valid and test (40 each), as .en and .de."""
    folder = tmp_path_factory.mktemp("corpus")
    generator = ROOT / "examples/demo/generate.py"
    subprocess.run([sys.executable, generator, folder, "--train=2000", "--held-out=40"], check=True)
    return folder


@pytest.fixture(scope="session")
def data_folder(nmtkit, corpus, tmp_path_factory):
    """The corpus after `preprocess`. Tests only read it."""
    folder = tmp_path_factory.mktemp("data") / "data-bin"
    splits = [f"--{split}pref={corpus / split}" for split in ("train", "valid", "test")]
    nmtkit("preprocess", "-s", "en", "-t", "de", *splits, "--destdir", folder, "--threads", 1)
    return folder


@pytest.fixture(scope="session")
def make_checkpoint(data_folder):
    """Build a small untrained `Checkpoint`; keywords replace fields of its configuration."""
    from nmtkit.config.models import PRESETS, family_of
    from nmtkit.data.manifest import DataFolder
    from nmtkit.kernels.reference import TorchKernels
    from nmtkit.models.checkpoint import Checkpoint, Direction
    from nmtkit.models.stepping import build_model
    from nmtkit.models.weights import Weights

    tokenizers = DataFolder.open(data_folder).tokenizers
    vocabularies = {
        "source_vocab_size": tokenizers.source.size,
        "target_vocab_size": tokenizers.target.size,
    }
    small = {
        "transformer": {"encoder_layers": 2, "decoder_layers": 2, "feed_forward_width": 128},
        "recurrent": {"embedding_width": 128},
    }

    def make(seed=1, arch="transformer-tiny", **settings):
        family, weights = family_of(arch), Weights({}, seed)
        shape = PRESETS[arch] | small[family.family] | {"width": 64}
        config = family(**vocabularies | shape | settings)
        build_model(config, weights, TorchKernels())  # Draws the weights.
        directions = (Direction("en", "de"),)
        end_id = tokenizers.target.end_id
        return Checkpoint(config, weights.arrays, tokenizers, directions, end_id, 128)

    return make


@pytest.fixture(scope="session")
def untrained_model(make_checkpoint, tmp_path_factory):
    """A checkpoint folder with random weights."""
    folder = tmp_path_factory.mktemp("untrained") / "checkpoint"
    make_checkpoint().save(folder)
    return folder


@pytest.fixture(scope="session")
def train_small(nmtkit):
    """Train a small Transformer on a data folder, for a few seconds."""

    def train(data, folder, *options, updates=400, **keywords):
        return nmtkit(
            *("train", data, "--save-dir", folder, "--arch", "transformer-tiny"),
            *("--encoder-layers", 2, "--decoder-layers", 2, "--width", 64, "--heads", 4),
            *("--feed-forward-width", 128, "--max-tokens", 512, "--max-update", updates),
            *("--threads", 1, *options),
            **keywords,
        )

    return train


@pytest.fixture(scope="session")
def trained_model(train_small, data_folder, tmp_path_factory):
    """The run folder of a small model that has had a few seconds of `train`."""
    folder = tmp_path_factory.mktemp("trained") / "checkpoints"
    train_small(data_folder, folder)
    return folder


@pytest.fixture(scope="session")
def real_data():
    """The folder of real corpora, which may not be redistributed."""
    if not (folder := os.environ.get("NMTKIT_DATA")):
        pytest.skip("Set NMTKIT_DATA to the folder of real corpora.")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Install Chromium to test the pages.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """Open a file as a Playwright page. A script error, a dialog or a request fails the test."""
    context, faults = browser.new_context(viewport={"width": 1100, "height": 800}), []
    context.set_default_timeout(10_000)

    def load(path):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda ask: ask.is_navigation_request() or faults.append(ask.url))
        page.goto(path.resolve().as_uri())
        return page

    yield load
    context.close()
    assert not faults


ARCHITECTURES = {
    "plain": {},
    "like T5": {
        "positions": "relative",
        "relative_reach": 20,
        "norm": "rms",
        "biases": False,
        "scale_attention": False,
        "scale_embeddings": False,
        "head_width": 32,
    },
    "post-norm": {"norm_position": "post", "activation": "swish", "output_bias": True},
    "gated": {"activation": "gelu", "gated": True, "tie_output": False, "share_embeddings": False},
    "like NLLB": {"sinusoids": "fairseq", "lead_in_id": 5},
    "seq2seq": {"arch": "seq2seq"},
    "rnnencdec": {"arch": "rnnencdec", "output_width": 64, "share_embeddings": False},
    "rnnsearch": {"arch": "rnnsearch"},
    "luong": {"arch": "luong", "attention_score": "dot", "attention_window": "local-m"},
    "luong local-p": {"arch": "luong", "attention_window": "local-p", "bidirectional": True},
}


DECODER_ONLY = {
    "decoder-only": {},
    "decoder-only like T5": ARCHITECTURES["like T5"],
    "decoder-only LSTM": {"arch": "luong"},
    "decoder-only GRU": {"arch": "rnnencdec", "output_width": 64},
}


def with_noise(checkpoint):
    """With no gain at 1 and no bias at 0, so that every weight matters."""
    import numpy as np

    random = np.random.default_rng(0)
    for values in checkpoint.weights.values():
        if values.ndim == 1:
            values += random.normal(0, 0.2, values.shape)
    return checkpoint


@pytest.fixture(scope="session", params=ARCHITECTURES)
def any_checkpoint(request, make_checkpoint):
    """Each architecture that has an encoder."""
    return with_noise(make_checkpoint(**ARCHITECTURES[request.param]))


@pytest.fixture(scope="session", params=[*ARCHITECTURES, *DECODER_ONLY])
def any_model_checkpoint(request, make_checkpoint):
    """Each architecture, with an encoder or without."""
    if request.param in ARCHITECTURES:
        return with_noise(make_checkpoint(**ARCHITECTURES[request.param]))
    return with_noise(make_checkpoint(encoder_layers=0, **DECODER_ONLY[request.param]))


@pytest.fixture(scope="session")
def t5_small():
    """The name of the published model, once it is in the cache."""
    from nmtkit.errors import DownloadError
    from nmtkit.models.loading import load_model

    try:
        load_model(name := "google-t5/t5-small")
    except DownloadError as error:
        pytest.skip(str(error))
    return name
