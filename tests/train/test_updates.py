import math
from itertools import compress

import numpy as np
import pytest
import torch

from nmtkit.data.manifest import DataFolder
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.train.learner import Learner


def poison(learner):
    learner.gradient[0] = math.nan


def test_a_non_finite_update_is_skipped(run, before_update):
    before_update({3}, poison)
    assert "Update 3 is skipped" in run.train("--max-update", 6)
    assert run.column("skipped") == [0, 0, 1, 0, 0, 0]
    assert all(
        np.isfinite(each).all() for each in Checkpoint.load(run.path / "last").weights.values()
    )


def test_many_non_finite_updates_stop_the_run(run, before_update):
    before_update(range(6, 99), poison)
    assert "diverged" in run.train("--max-update", 50, "--save-interval-updates", 5, fails=True)
    assert all(
        np.isfinite(each).all() for each in Checkpoint.load(run.path / "last").weights.values()
    )


def test_overflowed_weights_are_not_saved(run):
    flags = ("--max-update", 50, "--save-interval-updates", 1)
    assert "diverged" in run.train(*flags, "--lr", 1e9, "--weight-decay", 1e9, fails=True)
    assert not (run.path / "last").exists()


@pytest.fixture
def batches_seen(monkeypatch):
    """Records what the learner is given, and runs out of memory above `limit` sentences."""
    accumulate = Learner.accumulate

    def watch(limit=math.inf):
        seen = []

        def limited(learner, sources, decoder_inputs, labels, seed, epochs):
            loss = accumulate(learner, sources, decoder_inputs, labels, seed, epochs)
            if len(sources.lengths) > limit:
                torch.empty(1 << 60, dtype=torch.uint8)
            if seed:  # Not the trial before a save.
                seen.append((sources, decoder_inputs, labels))
            return loss

        monkeypatch.setattr(Learner, "accumulate", limited)
        return seen

    return watch


def test_running_out_of_memory_splits_the_batch(make_run, batches_seen):
    whole, split = make_run(), make_run()
    flags = ("--max-update", 4, "--dropout", 0, "--precision", "fp32")
    whole.train(*flags)
    batches_seen(limit=5)
    assert "Out of memory" in split.train(*flags)
    for key in ("loss", "gradient_norm"):
        assert split.column(key) == pytest.approx(whole.column(key), rel=0.01)
    batches_seen(limit=0)
    assert "a single pair" in make_run().train(*flags, fails=True)


def test_both_directions_from_the_second_epoch_to_their_share(run, batches_seen, data_folder):
    seen = batches_seen()
    run.train("--max-epoch", 4, "--max-tokens", 4096, "--both-directions", 0.5)
    stream = DataFolder.open(data_folder).corpora[0].splits["train"].target
    targets = {stream[index].tobytes() for index in range(len(stream))}
    swapped = [sources.ids[: sources.offsets[1]].tobytes() in targets for sources, _, _ in seen]
    second = [1 < epoch <= 2 for epoch in run.column("epoch")]
    assert not any(compress(swapped, np.logical_not(second)))
    assert list(compress(swapped, second))[:4] == [True, False, True, False]


@pytest.mark.parametrize("codes", [("en", "en"), ("src", "tgt")])
def test_pairs_in_one_language_are_never_reversed(
    make_run, nmtkit, corpus, batches_seen, tmp_path, codes
):
    right = (corpus / "valid.en").read_text().splitlines()
    rows = [f"{line.lower().replace(' the ', ' ')}\t{line}\n" for line in right]
    (tmp_path / "errors.tsv").write_text("".join(rows))
    sides = ("-s", codes[0], "-t", codes[1], "--holdout", 0, "--destdir", tmp_path / "data")
    nmtkit("preprocess", *sides, "--trainpref", tmp_path / "errors.tsv")
    seen, run = batches_seen(), make_run(tmp_path / "data")
    run.train("--max-epoch", 10)
    decode = DataFolder.open(run.data).tokenizers.source.decode
    assert all(decode([sources.ids])[0].islower() for sources, _, _ in seen)


def test_a_prompt_and_start_token_are_kept_in_fine_tuning(
    run, batches_seen, make_checkpoint, tmp_path
):
    from dataclasses import replace

    model = make_checkpoint(encoder_layers=1, decoder_layers=1, feed_forward_width=64)
    directions = tuple(
        model.directions[0]._replace(target=each, prompt=f"to {each}:") for each in ("fr", "de")
    )
    replace(model, directions=directions, start_id=0).save(tmp_path / "old")
    seen = batches_seen()
    run.train("--max-update", 1, "--finetune-from-model", tmp_path / "old")
    [(sources, inputs, labels)] = seen
    [prompt] = model.tokenizers.source.encode(["to de:"])
    for sentence in np.split(sources.ids, sources.offsets[1:-1]):
        assert (
            list(sentence[: len(prompt)]) == prompt
            and sentence[-1] == model.tokenizers.source.end_id
        )
    for given, wanted in zip(
        *(np.split(ids, inputs.offsets[1:-1]) for ids in (inputs.ids, labels)), strict=True
    ):
        assert list(given) == [0, *wanted[:-1]]
    assert Checkpoint.load(run.path / "last").directions == directions[1:]
