"""How translation and training on a CPU scale from one core to all.

Usage: NMTKIT_DATA=FOLDER python benchmarks/scaling.py MODEL DATA_FOLDER

MODEL translates English. Loading and compiling are not timed.
"""

import os
import sys
import time
from itertools import islice
from pathlib import Path

from harness import corpora, heading, row

from nmtkit import Translator
from nmtkit.config.models import PRESETS, TransformerConfig
from nmtkit.config.training import CPU_BATCH_TOKENS, RecipeConfig
from nmtkit.data.batches import Batches, Position
from nmtkit.data.manifest import DataFolder
from nmtkit.kernels.interface import Packed
from nmtkit.text.lines import read_lines
from nmtkit.train.learner import Learner

CORES = len(os.sched_getaffinity(0))
LINES_FOR_A_CORE = 250
SECONDS_OF_TRAINING = 1.5
ARCHITECTURES = "transformer-tiny", "transformer-base"


def translation_speed(model, cores):
    count = LINES_FOR_A_CORE * cores
    [path] = corpora().glob("europarl/train.en*")
    lines = list(dict.fromkeys(islice(read_lines(path), 3 * count)))
    translator = Translator(model, device="cpu", threads=cores)
    translator.translate(lines[count : count + count // 4])
    started = time.perf_counter()
    tokens = sum(best.tokens for [best] in translator.stream(lines[:count]))
    return tokens / (time.perf_counter() - started)


def training_speed(data, arch, cores):
    sizes = dict.fromkeys(("source_vocab_size", "target_vocab_size"), data.tokenizers.target.size)
    config = TransformerConfig(**sizes, **PRESETS[arch])
    learner = Learner(config, {}, RecipeConfig(dropout=0.1), threads=cores)
    batches, position = Batches(data.corpora, CPU_BATCH_TOKENS, 256, 1, padded=False), Position()
    tokens, ends = [], []
    while len(ends) < 2 or ends[-1] - ends[0] < SECONDS_OF_TRAINING:
        batch, position, _ = batches.take(position)
        sources, targets = (Packed(*side.gather(batch.indices)) for side in batch[:2])
        learner.accumulate(sources, targets, targets.ids, len(ends))
        learner.update(len(targets.ids), 0.1)
        tokens.append(len(targets.ids))
        ends.append(time.perf_counter())
    return sum(tokens[1:]) / (ends[-1] - ends[0])


def main():
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    data, alone = DataFolder.open(Path(sys.argv[2])), None
    heading("Cores", "Translating, tokens/s", *(f"Training `{arch}`" for arch in ARCHITECTURES))
    for cores in (2**power for power in range(CORES.bit_length())):
        speeds = [training_speed(data, arch, cores) for arch in ARCHITECTURES]
        speeds.insert(0, translation_speed(sys.argv[1], cores))
        alone = alone or speeds
        row(cores, *(f"{x:,.0f} ({x / one:.1f}x)" for x, one in zip(speeds, alone, strict=True)))


if __name__ == "__main__":
    main()
