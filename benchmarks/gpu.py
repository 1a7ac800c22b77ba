"""Training, translation and quality on one GPU, beside peers and targets, in under ten minutes.

Usage: NMTKIT_DATA=FOLDER python benchmarks/gpu.py [--device cuda] [--work FOLDER] [PART...]

It reads europarl/ and multi30k/tok/ and uses no network. With --device cpu it is a rehearsal at
toy size, whose figures mean nothing. Each part is a process of its own, so one failure costs one
row. Later parts need the model that `training` leaves in --work.
"""

import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from harness import NMTKIT, corpora, heading, measure, row
from sacrebleu import BLEU
from training import EOLE_PRECISIONS, REPORTS, eole_speed, eole_transformer, write_pieces

from nmtkit import Translator
from nmtkit.data.manifest import DataFolder
from nmtkit.evaluate.metrics import corpus_bleu
from nmtkit.kernels import fallback
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.text.lines import read_lines

SECONDS_IN_ALL, SECONDS_FOR_A_PART = 570, 240
BEAM, DROPOUT, LOG_INTERVAL = 4, 0.1, 20
AS_PEERS = {"exact": True, "raw": True}


class Size(NamedTuple):
    pairs: int | None
    pieces: int
    model: tuple
    batch_tokens: int
    budget: tuple
    peer_updates: int
    lines: int
    generated_lines: int  # Spread over those; all would take transformers too long.
    scored_lines: int
    multi30k_budget: tuple


# Multi30k's recipe was tuned on a CPU's batches, for runs of 30 to 40 epochs.
FULL = Size(
    *(None, 32_000, ("--arch", "transformer-base"), 32_768, ("--max-time", "90s"), 60),
    *(50_000, 4096, 1024, ("--max-time", "90s", "--max-epoch", 40, "--max-tokens", 2048)),
)
TOY = Size(
    *(2000, 1000, ("--encoder-layers", 1, "--decoder-layers", 1), 1024, ("--max-update", 200), 3),
    *(64, 16, 16, ("--max-update", 20)),
)


class Bench:
    """Each part returns its rows: the work, its figure, the seconds of warm-up, and a remark."""

    def __init__(self, device, work):
        self.device, self.work, self.size = device, work, TOY if device == "cpu" else FULL
        self.model = work / "europarl" / "best"

    def training(self):
        size = self.size
        data = self.prepare("europarl", "fr", "dev", size.pieces)
        recipe = "--dropout", DROPOUT, "--agreement", 0, "--max-tokens", size.batch_tokens
        entries = self.train(data, "europarl", *size.model, *size.budget, *recipe)
        steady = statistics.median(entry["tokens_per_second"] for entry in entries[1:])
        remark = f"{entries[-1]['update']:,} updates in {entries[-1]['seconds']:.0f} s"
        return [("Training, nmtkit", steady, entries[0]["seconds"], remark)]

    def marian_training(self):
        from gpu_peers import marian_training

        data, size = DataFolder.open(self.work / "europarl-data"), self.size
        job = size.batch_tokens, size.peer_updates, DROPOUT, self.device
        speed, warm_up = marian_training(Checkpoint.load(self.model), data, *job)
        return [("Training, transformers' Marian", speed, warm_up, "")]

    def eole_training(self):
        if not (eole := shutil.which("eole")):
            sys.exit("eole is not installed")
        folder, size = Path(tempfile.mkdtemp(dir=self.work)), self.size
        write_pieces(DataFolder.open(self.work / "europarl-data"), folder)
        settings = {"batch_size": size.batch_tokens, **EOLE_PRECISIONS["pure bf16"]}
        if self.device != "cpu":
            settings |= {"world_size": 1, "gpu_ranks": [0], "num_workers": 4}
        model, interval = eole_transformer("transformer-base"), max(1, size.peer_updates // REPORTS)
        speed = eole_speed(eole, model, settings, interval, folder)
        return [("Training, eole", speed, None, "pure bf16")]

    def kernels(self):
        from gpu_kernels import race

        data = DataFolder.open(self.work / "europarl-data")
        targets, count = data.corpora[0].splits["train"].target, self.size.batch_tokens // 32
        lengths = [len(targets[n]) for n in range(count)]
        return [
            (f"Kernel for {name}, speed-up", theirs / ours, None, f"{ours:,.0f} µs")
            for name, ours, theirs in race(lengths, self.size.pieces, self.device)
        ]

    def translation(self):
        rows = []
        for name, options in {"nmtkit": {}, "nmtkit --exact --raw": AS_PEERS}.items():
            started = time.perf_counter()
            translator = Translator(self.model, device=self.device, beam=BEAM, **options)
            bleu = self.bleu(translator.translate(self.test("en")))
            translator.translate(lines_of("europarl/test.en", self.size.lines // 10))
            warm_up, lines, started = (
                time.perf_counter() - started,
                self.lines(),
                time.perf_counter(),
            )
            tokens = sum(best.tokens for [best] in translator.stream(lines))
            speed = tokens / (time.perf_counter() - started)
            rows.append((f"Translating, {name}", speed, warm_up, f"BLEU {bleu:.2f}"))
        return rows

    def ctranslate2(self):
        from gpu_peers import ctranslate2_translator

        lines, folder = self.lines(), Path(tempfile.mkdtemp(dir=self.work), "exported")
        return self.peer("CTranslate2", lines, ctranslate2_translator, folder)

    def generate(self):
        from gpu_peers import generator

        lines = self.lines()[:: self.size.lines // self.size.generated_lines]
        return self.peer("transformers' generate", lines[: self.size.generated_lines], generator)

    def multi30k(self):
        data = self.prepare("multi30k/tok", "de", "val", min(self.size.pieces, 8000))
        entries = self.train(data, "multi30k", *self.size.multi30k_budget)
        sources, references = (
            lines_of(f"multi30k/tok/test2016.{side}", self.size.scored_lines)
            for side in ("en", "de")
        )
        found = Translator(self.work / "multi30k", device=self.device).translate(sources)
        bleu = BLEU(tokenize="none", force=True).corpus_score(found, [references]).score
        remark = f"{entries[-1]['epoch']:.0f} epochs in {entries[-1]['seconds']:.0f} s"
        return [("Multi30k, BLEU", bleu, entries[0]["seconds"], remark)]

    def quality(self):
        own, reference = (
            self.bleu(Translator(self.model, beam=BEAM, **options).translate(self.test("en")))
            for options in ({"device": self.device}, {"device": "cpu", "precision": "fp32"})
        )
        return [("BLEU less that of CPU fp32", own - reference, None, f"CPU: {reference:.2f}")]

    def peer(self, name, lines, build, *more):
        checkpoint, started = Checkpoint.load(self.model), time.perf_counter()
        (source, target), translate = (
            checkpoint.tokenizers,
            build(checkpoint, BEAM, self.device, *more),
        )

        def encoded(texts):
            return [[*ids, source.end_id] for ids in source.encode(texts)]

        bleu = self.bleu(target.decode(translate(encoded(self.test("en")))))
        warm_up, sources, started = (
            time.perf_counter() - started,
            encoded(lines),
            time.perf_counter(),
        )
        speed = sum(len(ids) + 1 for ids in translate(sources)) / (time.perf_counter() - started)
        return [(f"Translating, {name}", speed, warm_up, f"BLEU {bleu:.2f}, {len(lines):,} lines")]

    def prepare(self, corpus, language, valid, pieces):
        folder = self.work / f"{Path(corpus).parts[0]}-data"
        if not folder.exists():
            for split, most in ("train", self.size.pairs), (valid, self.size.scored_lines):
                for side in "en", language:
                    lines = lines_of(f"{corpus}/{split}.{side}", most)
                    (self.work / f"{split}.{side}").write_text("\n".join(lines) + "\n", "utf-8")
            texts = "-s", "en", "-t", language, "--trainpref", "train", "--validpref", valid
            command = "preprocess", *texts, "--vocab-size", pieces, "--destdir", folder
            measure([*NMTKIT, *command], folder=self.work)
        return folder

    def train(self, data, name, *flags):
        place = "--save-dir", self.work / name, "--device", self.device
        measure([*NMTKIT, "train", data, *place, "--log-interval", LOG_INTERVAL, *flags])
        entries = map(json.loads, read_lines(self.work / name / "metrics.jsonl"))
        return [entry for entry in entries if entry["update"] >= LOG_INTERVAL]  # Once warm.

    def lines(self):
        distinct = dict.fromkeys(lines_of("europarl/train.en", 2 * self.size.lines))
        return list(distinct)[: self.size.lines]

    def test(self, side):
        return lines_of(f"europarl/test.{side}", self.size.scored_lines)

    def bleu(self, translations):
        return corpus_bleu(translations, self.test("fr"), "fr")


# Each part's target. That of a peer is a part of nmtkit's, and how many times faster it should be.
PARTS = {
    "training": "600,000",
    "translation": "300,000",
    "multi30k": "41.0 within 90 s",
    "marian_training": ("training", 2),
    "eole_training": ("training", 2),
    "ctranslate2": ("translation", 4),
    "generate": ("translation", 20),
    "quality": "within 0.2",
    "kernels": "above 1",
}


def lines_of(name, most):
    [path] = corpora().glob(f"{name}*")  # It may be compressed.
    return list(islice(read_lines(path), most))


def run_apart(part, args, seconds):
    """The part's rows, or the reason why there are none."""
    command = (
        sys.executable,
        __file__,
        "--device",
        args.device,
        "--work",
        args.work,
        "--alone",
        part,
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            printed, log = process.communicate(timeout=max(seconds, 0))
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:
            if process.poll() is None:  # With the command that it may be waiting for.
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        print(log[-1500:], file=sys.stderr)
        return (log.strip().splitlines() or [f"status {process.returncode}"])[-1][:100]
    return json.loads(printed.splitlines()[-1])


def report(args):
    deadline, figures, table = time.monotonic() + SECONDS_IN_ALL, {}, []
    for part in args.parts or PARTS:
        rows = run_apart(part, args, min(deadline - time.monotonic(), SECONDS_FOR_A_PART))
        print(f"{part}: {rows}", file=sys.stderr, flush=True)
        if isinstance(rows, str):
            table.append((part, "did not run", "", "", rows))
            continue
        target, figures[part] = PARTS[part], rows[0][1]
        if isinstance(target, tuple):
            ours, multiple = figures.get(target[0], float("nan")), target[1]
            target = f"nmtkit {multiple}x; it is {ours / figures[part]:.1f}x"
        for work, figure, warm_up, remark in rows:
            shown = f"{figure:,.0f} tokens/s" if work.startswith("Tra") else f"{figure:.2f}"
            table.append((work, shown, target, f"{warm_up:.1f} s" if warm_up else "", remark))
    heading("Work", "Steady state", "Target", "Warm-up", "Remarks")
    for cells in table:
        row(*cells)
    return any(cells[0] in ("training", "translation", "multi30k", "quality") for cells in table)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--work", help="a folder in which to keep data and models")
    parser.add_argument("--alone", choices=PARTS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if set(args.parts) - set(PARTS):
        parser.error(f"The parts are {', '.join(PARTS)}.")
    if args.alone:
        print(json.dumps(getattr(Bench(args.device, Path(args.work)), args.alone)()))
        if fallback.failures and args.device != "cpu":
            sys.exit(f"Plain torch was measured in place of {', '.join(fallback.failures)}.")
        return
    corpora()
    with tempfile.TemporaryDirectory() as temporary:
        args.work = Path(args.work or temporary).resolve()
        args.work.mkdir(parents=True, exist_ok=True)
        sys.exit(report(args))


if __name__ == "__main__":
    main()
