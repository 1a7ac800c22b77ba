"""`train-bpe` and `preprocess` on Europarl beside bare SentencePiece, as whole processes.

Usage: NMTKIT_DATA=FOLDER python benchmarks/preparation.py [speed] [memory]
"""

import lzma
import sys
import tempfile
from pathlib import Path

from harness import NMTKIT, corpora, heading, measure, row

REPEATS = 2
PREPROCESS = [*NMTKIT, "preprocess", "-s", "en", "-t", "fr", "--trainpref", "train"]
# Large enough for all of Europarl, so that both sides learn from the same lines.
VOCABULARY = ["--vocab-size", "16000", "--sample-mb", "100"]

BARE_TRAIN = """
import os, sentencepiece
sentencepiece.SentencePieceTrainer.train(
    input="train.en,train.fr", model_prefix="bare", model_type="bpe", vocab_size=16000,
    byte_fallback=True, character_coverage=1.0, normalization_rule_name="identity",
    num_threads=os.cpu_count(), minloglevel=2,
)
"""
BARE_ENCODE = """
import array, itertools, os, sentencepiece
processor = sentencepiece.SentencePieceProcessor("bare.model")
for name in ("train.en", "train.fr"):
    with open(name, encoding="utf-8") as text, open(name + ".ids", "wb") as ids:
        while lines := [line[:-1] for line in itertools.islice(text, 10000)]:
            sentences = processor.encode(lines, add_eos=True, num_threads=os.cpu_count())
            array.array("H", itertools.chain.from_iterable(sentences)).tofile(ids)
"""
CASES = {
    "train-bpe": ([*NMTKIT, "train-bpe", "train.en", "train.fr", *VOCABULARY], BARE_TRAIN),
    "preprocess --bpe": ([*PREPROCESS, "--bpe", "bare.model"], BARE_ENCODE),
    "preprocess": ([*PREPROCESS, *VOCABULARY], BARE_TRAIN + BARE_ENCODE),
}


def unpack(europarl: Path, folder: Path, copies: int) -> None:
    for language in ("en", "fr"):
        text = lzma.decompress((europarl / f"train.{language}.xz").read_bytes())
        with (folder / f"train.{language}").open("wb") as file:
            file.writelines([text] * copies)


def speed(europarl: Path, folder: Path) -> None:
    unpack(europarl, folder, 1)
    heading("Work", "nmtkit", "SentencePiece", "Relative speed")
    for name, (command, bare_script) in CASES.items():
        sides = [sys.executable, "-c", bare_script], command
        rounds = [[measure(side, folder=folder).seconds for side in sides] for _ in range(REPEATS)]
        bare, ours = map(min, zip(*rounds, strict=True))
        row(f"`{name}`", f"{ours:.1f} s", f"{bare:.1f} s", f"{bare / ours:.2f}x")


def memory(europarl: Path, folder: Path) -> None:
    heading("Corpus", "Peak memory")
    for copies in (1, 10):
        unpack(europarl, folder, copies)
        row(f"Europarl x {copies}", f"{measure(PREPROCESS, folder=folder).megabytes:.0f} MB")


def main() -> None:
    parts = {"speed": speed, "memory": memory}
    chosen = sys.argv[1:] or list(parts)
    if set(chosen) - set(parts):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        for name in chosen:
            parts[name](corpora() / "europarl", Path(folder))


if __name__ == "__main__":
    main()
