import ctranslate2
import numpy as np

from nmtkit.exporters.ctranslate2 import export_ctranslate2
from nmtkit.forced.teacher import Teacher, TokenPair
from nmtkit.kernels.reference import TorchKernels


def test_ctranslate2_gives_our_scores(any_checkpoint, tmp_path):
    export_ctranslate2(any_checkpoint, tmp_path / "model", None)
    pair = TokenPair(range(270, 300), range(290, 262, -1))
    teacher = Teacher(
        any_checkpoint, any_checkpoint.direction(), any_checkpoint.model(TorchKernels())
    )
    [ours] = teacher.force([pair], scores=True)
    pieces = any_checkpoint.tokenizers.source.pieces()
    source, target = ([pieces[token] for token in side] for side in pair)
    [theirs] = ctranslate2.Translator(str(tmp_path / "model")).score_batch(
        [[*source, "</s>"]], [target]
    )
    np.testing.assert_allclose(theirs.log_probs, ours.log_probs, atol=2e-3)
