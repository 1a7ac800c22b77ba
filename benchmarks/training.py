"""Training speed on Multi30k beside eole: the same pieces, model size and tokens in a batch.

Usage: NMTKIT_DATA=FOLDER python benchmarks/training.py PATH/TO/bin/eole [tiny] [small] [base]

Install eole 0.6.4 and aiohttp in an environment of their own. eole is given text already cut into
pieces, and is tried in each of its precisions. The first quarter of each run is not timed.
"""

import json
import re
import sys
import tempfile
from pathlib import Path
from statistics import harmonic_mean

from harness import NMTKIT, corpora, heading, measure, row

from nmtkit.config.models import TRANSFORMER_PRESETS
from nmtkit.data.manifest import DataFolder
from nmtkit.kernels.backends import fast_precision

BATCH_TOKENS = 2048
DROPOUT = 0.1
REPORTS = 4
# Updates between reports, for nmtkit and for eole: about equal times.
INTERVALS = {"tiny": (120, 20), "small": (16, 4), "base": (4, 2)}
EOLE_PRECISIONS = {
    "fp32": {"compute_dtype": "fp32"},
    "mixed bf16": {"compute_dtype": "bf16"},
    "pure bf16": {"compute_dtype": "bf16", "use_amp": False},
}


def prepare(multi30k: Path, folder: Path) -> None:
    """Write a data folder, and the same pairs and vocabulary as text for eole."""
    corpus = "-s", "en", "-t", "de", "--trainpref", multi30k / "tok/train", "--holdout", 0
    measure([*NMTKIT, "preprocess", *corpus, "--vocab-size", 8000], folder=folder)
    write_pieces(DataFolder.open(folder / "data-bin"), folder)


def write_pieces(data: DataFolder, folder: Path) -> None:
    pieces, train = data.tokenizers.target.pieces(), data.corpora[0].splits["train"]
    (folder / "vocabulary").write_text("".join(f"{piece}\t1\n" for piece in pieces), "utf-8")
    for name, stream in ("source", train.source), ("target", train.target):
        lines = (" ".join(pieces[token] for token in stream[n][:-1]) for n in range(len(stream)))
        (folder / name).write_text("\n".join(lines) + "\n", "utf-8")


def nmtkit_speed(arch: str, interval: int, folder: Path, *flags: object) -> float:
    """The run is left in `folder / arch`."""
    model = "--arch", arch, *flags, "--dropout", DROPOUT, "--max-tokens", BATCH_TOKENS
    length = "--max-update", REPORTS * interval, "--log-interval", interval
    measure(
        [*NMTKIT, "train", *model, *length, "--device", "cpu", "--save-dir", arch], folder=folder
    )
    lines = (folder / arch / "metrics.jsonl").read_text().splitlines()
    return harmonic_mean(json.loads(line)["tokens_per_second"] for line in lines[1:])


def eole_transformer(arch: str) -> dict[str, object]:
    sizes = TRANSFORMER_PRESETS[arch]
    return {
        "architecture": "transformer",
        "layers": sizes["encoder_layers"],
        "hidden_size": sizes["width"],
        "transformer_ff": sizes["feed_forward_width"],
        "heads": sizes["heads"],
        "share_embeddings": True,
        "share_decoder_embeddings": True,
        "embeddings": {"word_vec_size": sizes["width"]},
    }


def eole_speed(
    eole: Path, model: dict[str, object], settings: dict[str, object], interval: int, folder: Path
) -> float:
    """The model is left in `folder / "eole-model"`."""
    config = {
        "data": {"corpus_1": {"path_src": "source", "path_tgt": "target"}},
        "src_vocab": "vocabulary",
        "share_vocab": True,
        "report_every": interval,
        "model": model,
        "training": {
            "model_path": "eole-model",
            "train_steps": REPORTS * interval,
            "batch_type": "tokens",
            "batch_size": BATCH_TOKENS,
            "normalization": "tokens",
            "bucket_size": 32768,
            "num_workers": 0,
            "optim": "adamw",
            "learning_rate": 0.0005,
            "param_init_method": "xavier_uniform",
            "dropout": [DROPOUT],
            "attention_dropout": [0.0],
            "label_smoothing": 0.1,
            "self_attn_backend": "pytorch",
            "log_attention_entropy": False,
            **settings,
        },
    }
    (folder / "eole.yaml").write_text(json.dumps(config))  # JSON is YAML.
    return logged_speed([eole, "train", "-config", "eole.yaml"], r"/ *(\d+) tok/s", folder)


def logged_speed(command: list[object], pattern: str, folder: Path) -> float:
    """Run a peer's training, whose reports of target tokens a second match `pattern`."""
    done = measure(command, folder=folder)
    return harmonic_mean(map(float, re.findall(pattern, "\n".join(done.lines) + done.log)[1:]))


def main() -> None:
    sizes = sys.argv[2:] or list(INTERVALS)
    if len(sys.argv) < 2 or set(sizes) - set(INTERVALS):
        sys.exit(__doc__)
    eole = Path(sys.argv[1]).absolute()
    # Without instructions for it, bf16 is many times slower.
    tried = list(EOLE_PRECISIONS) if fast_precision("cpu") == "bf16" else ["fp32"]
    heading("Model", *(f"eole, {name}" for name in tried), "nmtkit", "Ratio")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prepare(corpora() / "multi30k", folder)
        for size in sizes:
            arch, (our_interval, interval) = f"transformer-{size}", INTERVALS[size]
            model, precisions = eole_transformer(arch), map(EOLE_PRECISIONS.get, tried)
            theirs = [eole_speed(eole, model, each, interval, folder) for each in precisions]
            ours = nmtkit_speed(arch, our_interval, folder)
            speeds = (f"{speed:,.0f}" for speed in [*theirs, ours])
            row(f"`{arch}`", *speeds, f"{ours / max(theirs):.1f}x")


if __name__ == "__main__":
    main()
