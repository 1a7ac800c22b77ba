import ctranslate2
import numpy as np

from nmtkit.engine.forced import ForcedDecoder
from nmtkit.kernels.reference import TorchKernels
from nmtkit.models.inputs import TokenPair


def test_ctranslate2_gives_our_scores(any_checkpoint, nmtkit, tmp_path):
    model, folder = any_checkpoint, tmp_path / "exported"
    model.save(tmp_path / "model")
    export = "export", "-m", tmp_path / "model", "-o", folder, "--format=ctranslate2"
    if model.config.family == "recurrent":
        assert "This is a recurrent model" in nmtkit(*export, fails=True).stderr
        return
    nmtkit(*export, "--quantization=float32")
    pair = TokenPair(range(270, 300), range(290, 262, -1))
    decoder = ForcedDecoder(model.model(TorchKernels()), model.input_format(model.direction()))
    [ours] = decoder.force([pair], scores=True)
    pieces = model.tokenizers.source.pieces()
    source, target = ([pieces[token] for token in side] for side in pair[:2])
    start = [] if model.config.lead_in_id is None else [pieces[model.start_id]]
    [theirs] = ctranslate2.Translator(str(folder)).score_batch(
        [[*source, "</s>"]], [start + target]
    )
    np.testing.assert_allclose(theirs.log_probs[len(start) :], ours.log_probs, atol=2e-3)


def test_a_model_without_an_encoder_is_refused(make_checkpoint, nmtkit, tmp_path):
    make_checkpoint(encoder_layers=0).save(tmp_path / "model")
    export = "export", "-m", tmp_path / "model", "-o", tmp_path / "out", "--format=ctranslate2"
    assert "has no encoder" in nmtkit(*export, fails=True).stderr
