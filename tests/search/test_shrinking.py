import pytest
import torch

from nmtkit.models.cache import CachedCheckpoint
from nmtkit.models.stepping import TransformerSteps


@pytest.mark.parametrize("failing", ["__init__", "admit", "step"])
def test_a_lack_of_memory_shrinks_the_batch(nmtkit, untrained_model, corpus, monkeypatch, failing):
    command = "translate", "-m", untrained_model, "--threads", 1, "--max-len-a", 0
    text, method = (corpus / "test.en").read_text(), getattr(TransformerSteps, failing)
    wanted, calls = nmtkit(*command, stdin=text).stdout, []

    def limited(*arguments):
        calls.append(None)
        if len(calls) in ((5, 9) if failing == "step" else (1, 2)):
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        return method(*arguments)

    monkeypatch.setattr(TransformerSteps, failing, limited)
    shrunk = nmtkit(*command, "--batch-size", 32, stdin=text)
    assert shrunk.stdout == wanted
    assert "the batch size is 8" in shrunk.stderr
    calls.clear()
    assert "a single sentence" in nmtkit(*command, "--batch-size", 1, stdin=text, fails=True).stderr


def test_a_model_that_does_not_fit_gets_a_message(nmtkit, untrained_model, monkeypatch):
    monkeypatch.setattr(
        CachedCheckpoint, "model", lambda *_: torch.empty(1 << 60, dtype=torch.uint8)
    )
    assert "Out of memory" in nmtkit("translate", "-m", untrained_model, fails=True).stderr
