import os
import signal
import sys

import pytest
from sacrebleu.metrics import BLEU

from nmtkit.errors import NmtkitError
from nmtkit.evaluate import metrics
from nmtkit.evaluate.metrics import corpus_bleu


@pytest.mark.parametrize(("language", "tokenizer"), [("de", "13a"), ("zh", "zh")])
def test_validation_bleu_suits_the_language(language, tokenizer):
    hypotheses, references = ["a b c d 我们去公园。"], ["a b c d 我们去学校。"]
    expected = BLEU(tokenize=tokenizer).corpus_score(hypotheses, [references]).score
    assert corpus_bleu(hypotheses, references, language) == expected


def test_unequal_lengths_are_never_scored():
    with pytest.raises(ValueError, match="longer"):
        corpus_bleu(["a"], ["a", "b"], "de")


@pytest.mark.skipif(sys.platform != "linux", reason="Needs fork, to take the patch to the workers.")
def test_a_killed_worker_is_reported_and_not_waited_for(monkeypatch):
    monkeypatch.setattr(metrics, "_count_chunk", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    segments = [("a", "a")] * 2 * metrics.SEGMENTS_PER_PROCESS
    with pytest.raises(NmtkitError, match="worker process was killed"):
        metrics.count([metrics.MetricSpec("chrf")], segments, systems=1, cores=2)
