"""Fine-tuning T5-small on Multi30k beside transformers, with the same tokens in a batch.

Usage: NMTKIT_DATA=FOLDER python benchmarks/fine_tuning.py
"""

import json
import tempfile
from pathlib import Path
from statistics import harmonic_mean

from gpu_peers import transformers_training
from harness import NMTKIT, corpora, heading, measure, row
from training import BATCH_TOKENS, DROPOUT
from transformers import T5ForConditionalGeneration
from translation import T5

from nmtkit.data.manifest import DataFolder
from nmtkit.kernels.backends import fast_precision
from nmtkit.models.loading import load_model

WARM_UP, UPDATES = 2, 10


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, corpus = Path(name), ("--trainpref", corpora() / "multi30k/train", "--holdout", 0)
        measure(
            [*NMTKIT, "preprocess", "-s", "en", "-t", "de", *corpus, "--bpe", T5], folder=folder
        )
        recipe = "--dropout", DROPOUT, "--max-tokens", BATCH_TOKENS, "--device", "cpu"
        length = "--max-update", WARM_UP + UPDATES, "--log-interval", 1
        measure([*NMTKIT, "train", "--finetune-from-model", T5, *recipe, *length], folder=folder)
        entries = (folder / "checkpoints/metrics.jsonl").read_text().splitlines()[WARM_UP:]
        ours = harmonic_mean(json.loads(entry)["tokens_per_second"] for entry in entries)
        model = T5ForConditionalGeneration.from_pretrained(T5, dropout_rate=DROPOUT)
        data, job = DataFolder.open(folder / "data-bin"), (BATCH_TOKENS, WARM_UP, UPDATES, 0, "cpu")
        theirs, _ = transformers_training(model, load_model(T5), data, *job)
    heading("Fine-tuning, tokens/s", "transformers", "nmtkit", "Ratio")
    row(
        f"T5-small, {fast_precision('cpu')}",
        f"{theirs:,.0f}",
        f"{ours:,.0f}",
        f"{ours / theirs:.1f}x",
    )


if __name__ == "__main__":
    main()
