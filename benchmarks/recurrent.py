"""Recurrent models on Multi30k beside eole and Joey NMT: training, and decoding with a beam of 5.

Usage: NMTKIT_DATA=FOLDER python benchmarks/recurrent.py PATH/TO/bin/eole PATH/TO/JOEY/bin/python
           [rnnsearch] [luong] [training] [decoding]

Install eole 0.6.4 with aiohttp, and joeynmt 2.3.0 with importlib_metadata, in environments of their
own. All sides have the same pieces, cells, layers and widths. Neither peer can tie an output layer
to a narrower embedding, so nmtkit's is untied too. eole's bidirectional encoder has half the units.
Joey NMT fails with a one-way encoder, so for `luong` it reads both ways with half the units.

The peers get text already cut into pieces and sorted by length, and eole is tried in each of its
precisions; Joey NMT has only fp32 on a CPU. The first quarter of a training run is not timed.
Models so briefly trained do not know when to stop, so every translation is held to one length.
Lines a second leave out the time of the same command on one line.
"""

import json
import random
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from harness import NMTKIT, Measured, corpora, heading, measure, row
from training import (
    BATCH_TOKENS,
    DROPOUT,
    EOLE_PRECISIONS,
    REPORTS,
    eole_speed,
    logged_speed,
    nmtkit_speed,
    prepare,
)

from nmtkit.config.models import RECURRENT_PRESETS

ARCHITECTURES = ("rnnsearch", "luong")
PARTS = ("training", "decoding")
# Updates between reports.
OUR_INTERVAL, PEER_INTERVAL = 30, 6
EOLE_DECODING_PRECISIONS = ("fp32", "bf16")  # Its int8 fails as it reads its settings.
BEAM = 5
LINES = 2000
LENGTH = 15  # Tokens in a translation: the mean of the references.
PEER_BATCH_LINES = 64
JOEY_TRAINING_LINES = BATCH_TOKENS // (LENGTH + 1)

Translate = Callable[[Sequence[str]], Measured]


class Decoding(NamedTuple):
    side: str
    seconds: float
    lines_per_second: float
    tokens: float  # In a translation.


def eole_model(arch: str) -> dict[str, object]:
    shape = RECURRENT_PRESETS[arch]
    cell = {"rnn_type": shape["cell"].upper(), "hidden_size": shape["width"]}
    encoder = "brnn" if shape["bidirectional"] else "rnn"
    score = shape["attention_score"].replace("concat", "mlp")
    return {
        "architecture": "custom",
        "encoder": cell | {"encoder_type": encoder, "layers": shape["encoder_layers"]},
        "decoder": cell
        | {"decoder_type": "rnn", "layers": shape["decoder_layers"], "global_attention": score},
        "hidden_size": shape["width"],
        "input_feed": 1,
        "share_embeddings": True,
        "embeddings": {"word_vec_size": shape["embedding_width"], "position_encoding_type": None},
    }


def joey_model(arch: str) -> dict[str, object]:
    shape = RECURRENT_PRESETS[arch]
    cell = {
        "type": "recurrent",
        "rnn_type": shape["cell"],
        "hidden_size": shape["width"],
        "embeddings": {"embedding_dim": shape["embedding_width"]},
        "dropout": DROPOUT,
    }
    units = shape["width"] if shape["bidirectional"] else shape["width"] // 2
    encoder = {"num_layers": shape["encoder_layers"], "bidirectional": True, "hidden_size": units}
    decoder = {
        "num_layers": shape["decoder_layers"],
        "attention": "luong" if arch == "luong" else "bahdanau",
        "init_hidden": "last" if arch == "luong" else "bridge",
    }
    return {"tied_embeddings": True, "encoder": cell | encoder, "decoder": cell | decoder}


def prepare_for_joey(folder: Path) -> None:
    """It does not sort pairs into batches of like length, so that is done for it."""
    pairs = zip(lines_of(folder / "source"), lines_of(folder / "target"), strict=True)
    ordered = sorted(pairs, key=lambda pair: (pair[1].count(" "), pair[0].count(" ")))
    size = JOEY_TRAINING_LINES
    batches = [ordered[start : start + size] for start in range(0, len(ordered) - size, size)]
    random.Random(0).shuffle(batches)
    for language, lines in zip(("en", "de"), zip(*chain(*batches), strict=True), strict=True):
        (folder / f"joey.{language}").write_text("\n".join(lines) + "\n", "utf-8")
    pieces = (line.partition("\t")[0] for line in lines_of(folder / "vocabulary"))
    (folder / "joey-vocabulary").write_text("\n".join(pieces) + "\n", "utf-8")


def joey_speed(python: Path, arch: str, interval: int, folder: Path) -> float:
    side = {"level": "word", "voc_file": "joey-vocabulary"}
    config = {
        "name": arch,
        "model_dir": "joey-model",
        "use_cuda": False,
        "data": {
            "train": "joey",
            "dev": "joey",
            "src": side | {"lang": "en"},
            "trg": side | {"lang": "de"},
        },
        "model": joey_model(arch),
        "training": {
            "overwrite": True,
            "shuffle": False,
            "batch_size": JOEY_TRAINING_LINES,
            "updates": REPORTS * interval,
            "logging_freq": interval,
            "validation_freq": 1000 * interval,
            # It ignores min_output_length, so its model must not learn to say the end token.
            "learning_rate": 0.0,
            "learning_rate_min": -1,
            "scheduling": "exponential",
            "label_smoothing": 0.1,
        },
        "testing": {"beam_size": BEAM, "batch_size": PEER_BATCH_LINES, "max_output_length": LENGTH},
    }
    (folder / "joey.yaml").write_text(json.dumps(config))
    command = [python, "-m", "joeynmt", "train", "joey.yaml", "--skip-test"]
    return logged_speed(command, r"Tokens per Sec: *(\d+)", folder)


def train(eole: Path, joey: Path, arch: str, timed: bool, folder: Path) -> dict[str, float]:
    """Each side's target tokens a second. Untimed, it only leaves models to decode with."""
    interval = PEER_INTERVAL if timed else 1
    speeds = {}
    for name in EOLE_PRECISIONS if timed else ["fp32"]:
        shutil.rmtree(folder / "eole-model", ignore_errors=True)
        precision = EOLE_PRECISIONS[name]
        speeds[f"eole, {name}"] = eole_speed(eole, eole_model(arch), precision, interval, folder)
    speeds["Joey NMT"] = joey_speed(joey, arch, interval, folder)
    untied = "--output-width", RECURRENT_PRESETS[arch]["width"]
    return speeds | {"nmtkit": nmtkit_speed(arch, OUR_INTERVAL, folder, *untied)}


def eole_translate(eole: Path, precision: str, folder: Path, lines: Sequence[str]) -> Measured:
    (folder / "input").write_text("\n".join(lines) + "\n", "utf-8")
    config = {
        "model_path": "eole-model",
        "src": "input",
        "output": "output",
        "compute_dtype": precision,
        "self_attn_backend": "pytorch",
        "beam_size": BEAM,
        "batch_size": PEER_BATCH_LINES,
        "min_length": LENGTH,
        "max_length": LENGTH,
        "max_length_ratio": 0,
    }
    (folder / "predict.yaml").write_text(json.dumps(config))
    done = measure([eole, "predict", "-config", "predict.yaml"], folder=folder)
    return done._replace(lines=lines_of(folder / "output"))


def nmtkit_translate(arch: str, flags: list[str], folder: Path, lines: Sequence[str]) -> Measured:
    lengths = "--min-len", LENGTH, "--max-len-a", 0, "--max-len-b", LENGTH
    search = "--beam", BEAM, *lengths, *flags, "--raw", "--device", "cpu"
    texts = [line.replace(" ", "").replace("▁", " ") for line in lines]
    done = measure([*NMTKIT, "translate", "-m", arch, *search, "--format=jsonl"], texts, folder)
    return done._replace(lines=["x " * (json.loads(line)["tokens"] - 1) for line in done.lines])


def decode(eole: Path, joey: Path, arch: str, folder: Path) -> list[Decoding]:
    """The peers first, and nmtkit last: with the full beam, and with its default pruning."""
    lines = sorted(list(dict.fromkeys(lines_of(folder / "source")))[:LINES], key=len)
    sides: dict[str, Translate] = {
        f"eole, {precision}": partial(eole_translate, eole, precision, folder)
        for precision in EOLE_DECODING_PRECISIONS
    }
    command = [joey, "-m", "joeynmt", "translate", "joey.yaml"]
    sides["Joey NMT"] = partial(measure, command, folder=folder)
    sides["nmtkit `--exact`"] = partial(nmtkit_translate, arch, ["--exact"], folder)
    sides["nmtkit"] = partial(nmtkit_translate, arch, [], folder)
    sides["nmtkit"](lines[:1])  # Compiles the kernels, if this is their first use.
    results = []
    for side, translate in sides.items():
        start_up, whole = translate(lines[:1]), translate(lines)
        speed = (len(lines) - 1) / (whole.seconds - start_up.seconds)
        tokens = mean(len(line.split()) for line in whole.lines)
        results.append(Decoding(side, whole.seconds, speed, tokens))
    return results


def show_training(speeds: dict[str, dict[str, float]]) -> None:
    heading("Target tokens a second", *next(iter(speeds.values())), "Ratio")
    for arch, by_side in speeds.items():
        *theirs, ours = by_side.values()
        row(
            f"`{arch}`",
            *(f"{each:,.0f}" for each in by_side.values()),
            f"{ours / max(theirs):.1f}x",
        )


def show_decoding(results: dict[str, list[Decoding]]) -> None:
    heading(f"{LINES:,} lines", "", "Tokens a line", "Whole process", "Lines a second")
    for arch, sides in results.items():
        peers = [each for each in sides if not each.side.startswith("nmtkit")]
        for each in sides:
            whole, speed = f"{each.seconds:.1f} s", f"{each.lines_per_second:,.0f}"
            if each not in peers:
                whole += f" ({min(peer.seconds for peer in peers) / each.seconds:.1f}x)"
                speed += f" ({each.lines_per_second / max(p.lines_per_second for p in peers):.1f}x)"
            row(f"`{arch}`", each.side, f"{each.tokens:.1f}", whole, speed)


def lines_of(path: Path) -> list[str]:
    return path.read_text("utf-8").split("\n")[:-1]


def main() -> None:
    words = sys.argv[3:]
    if len(sys.argv) < 3 or set(words) - {*ARCHITECTURES, *PARTS}:
        sys.exit(__doc__)
    eole, joey = (Path(argument).absolute() for argument in sys.argv[1:3])
    archs, parts = ([w for w in kind if w in words] or kind for kind in (ARCHITECTURES, PARTS))
    speeds, decodings = {}, {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prepare(corpora() / "multi30k", folder)
        prepare_for_joey(folder)
        for arch in archs:
            speeds[arch] = train(eole, joey, arch, "training" in parts, folder)
            if "decoding" in parts:
                decodings[arch] = decode(eole, joey, arch, folder)
    if "training" in parts:
        show_training(speeds)
    if "decoding" in parts:
        show_decoding(decodings)


if __name__ == "__main__":
    main()
