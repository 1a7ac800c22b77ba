"""The start and the memory of `translate` beside CTranslate2, on models of the usual sizes."""

import sys

from harness import heading, measure, row
from translation import CORES, HERE, T5_SMALL, WORK, Model, news

# Random weights never end a sentence, so both programs write this many tokens a line.
LENGTH = 28
FIXED_LENGTH = ["--raw", "--exact", "--min-len", LENGTH, "--max-len-a", 0, "--max-len-b", LENGTH]
LINES = 200  # Enough to fill the batches of two workers.
RUNS = 5


def random_model(shape):
    if not (folder := WORK / f"{shape}-folder").exists():
        measure([sys.executable, HERE / "random_model.py", shape, folder])
    return Model(shape, str(folder), "", 0)


def compare(label, ours, peers, lines, runs):
    """By turns, so that a busy machine slows both. The best of `peers` counts."""
    measure(ours, lines[:1])  # Packs the weights and compiles the kernels.
    sides = [], []
    for _ in range(runs):
        sides[0].append(measure(ours, lines))
        sides[1].extend(measure(peer, lines) for peer in peers)
    units = {"seconds": 2, "cpu_seconds": 2, "megabytes": 0}
    best = ((min(getattr(run, unit) for run in side), unit) for unit in units for side in sides)
    row(label, *(f"{figure:.{units[unit]}f}" for figure, unit in best))


def main():
    WORK.mkdir(parents=True, exist_ok=True)
    units, programs = ("s", "CPU s", "MB"), ("nmtkit", "CTranslate2")
    heading("Model and work", *(f"{program}, {unit}" for unit in units for program in programs))
    t5_base = T5_SMALL._replace(label="T5-base", name="google-t5/t5-base")
    for model, flags, peer_flags in [
        (random_model("OPUS-MT"), FIXED_LENGTH, ["--length", LENGTH]),
        (random_model("M2M100-418M"), FIXED_LENGTH, ["--length", LENGTH]),
        (t5_base, [], []),
    ]:
        ours, peer = model.ours("-s", "en", *flags), model.peer(*peer_flags)
        alone = [[*peer, "--workers", 1, "--threads", count] for count in (1, CORES)]
        compare(f"{model.label}, one line", ours, alone, news()[1:2], RUNS)
        for beam in 4, 1:
            theirs = [*peer, "--beam", beam, "--workers", CORES, "--batch", 2048 // beam]
            label = f"{model.label}, {LINES} lines, beam {beam}"
            compare(label, [*ours, "--beam", beam], [theirs], news()[:LINES], 1)


if __name__ == "__main__":
    main()
