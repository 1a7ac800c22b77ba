"""Each kind of published model does here what it does in transformers."""

import json
import shutil

import ctranslate2
import numpy as np
import pytest
import torch

from nmtkit.engine.forced import ForcedDecoder
from nmtkit.errors import DownloadError
from nmtkit.kernels.cpu.layers import Int8Kernels
from nmtkit.kernels.interface import Packed
from nmtkit.kernels.reference import TorchKernels
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.inputs import TokenPair
from nmtkit.models.loading import load_model

ODD_LINES = ["The ﬁrst  dog, 猫猫 and Zoë.", "grö ßer"]


@pytest.fixture(scope="module")
def pairs(corpus):
    sides = ((corpus / f"test.{side}").read_text().split("\n")[:6] for side in ("en", "de"))
    return list(zip(*sides, strict=True))


def their_ids(published, source, target):
    encoded = published.tokenizer(published.prompt + source, text_target=target)
    return encoded.input_ids, encoded.labels


def their_log_probs(published, source, target, banned=()):
    """Of the target's tokens, without the tag that is forced."""
    ids, labels = (torch.tensor([side]) for side in their_ids(published, source, target))
    logits = published.model(ids, labels=labels).logits[0].detach()
    logits[:, list(banned)] = -torch.inf
    log_probs = logits.log_softmax(1)
    return log_probs.gather(1, labels.T)[bool(published.tag) :, 0].numpy()


def our_log_probs(model, kernels, pairs):
    decoder = ForcedDecoder(model.model(kernels), model.input_format(model.direction("en", "de")))
    sides = [
        t.encode(lines) for t, lines in zip(model.tokenizers, zip(*pairs, strict=True), strict=True)
    ]
    forced = decoder.force(list(map(TokenPair, *sides)), scores=True)
    return np.concatenate([each.log_probs for each in sorted(forced, key=lambda f: f.number)])


def assert_same_ids(published, model, pairs):
    direction, (source, target) = model.direction("en", "de"), model.tokenizers
    for pair in [*pairs, *zip(ODD_LINES, ODD_LINES, strict=True)]:
        ids, labels = their_ids(published, *pair)
        assert [
            *model.input_format(direction).prompt,
            *source.encode(pair[:1])[0],
            source.end_id,
        ] == ids
        tag = [model.input_format(direction).start_id] if published.tag else []
        assert [*tag, *target.encode(pair[1:])[0], target.end_id] == labels


def assert_same_logits(theirs, model):
    # Long enough to reach the last bucket of relative positions. Id 1 is fairseq's padding.
    source, inputs = np.random.default_rng(0).integers(3, 100, (2, 150)).tolist()
    lead_in = [] if model.config.lead_in_id is None else [model.config.lead_in_id]
    given = torch.tensor([source]), torch.tensor([lead_in + inputs])
    logits = theirs(given[0], decoder_input_ids=given[1]).logits[0, len(lead_in) :]
    ours = model.model(TorchKernels())
    found = ours.head(ours.teacher_force(Packed.of([source]), Packed.of([inputs])))
    torch.testing.assert_close(found, logits.detach(), atol=1e-3, rtol=1e-4)


def test_token_ids_are_equal_also_once_saved(published, pairs, tmp_path):
    load_model(published.folder).save(tmp_path / "saved")
    assert_same_ids(published, Checkpoint.load(tmp_path / "saved"), pairs)


@pytest.mark.parametrize("kind", ["T5", "NLLB"])
def test_tokenizer_json_alone_gives_the_same_ids(build, kind, pairs, tmp_path):
    published = build(kind)
    shutil.copytree(published.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("*.model"))
    assert_same_ids(published, load_model(tmp_path / "copy"), pairs)


def test_logits_are_equal(published):
    assert_same_logits(published.model, load_model(published.folder))


def test_forced_scores_are_equal_and_near_in_int8(published, pairs):
    model = load_model(published.folder)
    theirs = np.concatenate([their_log_probs(published, *pair) for pair in pairs])
    np.testing.assert_allclose(our_log_probs(model, TorchKernels(), pairs), theirs, atol=1e-3)
    error = our_log_probs(model, Int8Kernels(), pairs) - theirs
    assert np.abs(error).mean() < 0.05 * theirs.std()


def test_greedy_output_is_equal(published, pairs, nmtkit):
    sources, target = (
        [source for source, _ in pairs],
        load_model(published.folder).tokenizers.target,
    )
    search = "--beam=1", "--raw", "--max-len-a=0", "--max-len-b=12", "--min-len=12"
    options = "-m", published.folder, "-t", "de", "--precision=fp32", "--threads=1"
    ours = nmtkit("translate", *options, *search, "--batch-size=4", stdin="\n".join(sources)).lines
    # A random model would also say control tokens, which a trained one does not.
    writable = {token for token, text in enumerate(target.spellings()) if text}
    size = published.model.get_output_embeddings().out_features
    tag = [published.tokenizer.convert_tokens_to_ids(published.tag)] if published.tag else []
    for source, line in zip(sources, ours, strict=True):
        [ids] = published.model.generate(
            torch.tensor([their_ids(published, source, "")[0]]),
            decoder_input_ids=torch.tensor([[published.model.config.decoder_start_token_id, *tag]]),
            suppress_tokens=sorted(set(range(size)) - writable),
            max_new_tokens=12,
            num_beams=1,
        )
        assert line.split() == published.tokenizer.decode(ids[1 + len(tag) :]).split()


def test_ctranslate2_gives_their_scores_after_export(published, pairs, nmtkit, tmp_path):
    options = "--format=ctranslate2", "--quantization=float32"
    nmtkit("export", "-m", published.folder, "-o", tmp_path / "ct2", *options)
    usage = json.loads((tmp_path / "ct2/nmtkit.json").read_text())
    if tags := usage["languages"]:
        around = {"source_prefix": [tags["en"]], "target_prefix": [tags["de"]]}
    else:
        around = usage["directions"].get("en-de") or usage["directions"]["mul-de"]
    source, target = (
        [tokenizer.pieces()[token] for token in tokenizer.encode([line])[0]]
        for tokenizer, line in zip(load_model(published.folder).tokenizers, pairs[0], strict=True)
    )
    [scored] = ctranslate2.Translator(str(tmp_path / "ct2")).score_batch(
        [around["source_prefix"] + source + usage["source_suffix"]],
        [around["target_prefix"] + target],
    )
    found = scored.log_probs[len(around["target_prefix"]) :]
    settings = published.model.config
    padding = [settings.decoder_start_token_id] * (settings.model_type == "marian")
    np.testing.assert_allclose(found, their_log_probs(published, *pairs[0], padding), atol=5e-3)


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_a_real_t5_has_the_logits_and_tokens_of_transformers(name):
    import transformers

    try:
        model = load_model(name)
    except DownloadError as error:
        pytest.skip(str(error))
    assert_same_logits(transformers.AutoModelForSeq2SeqLM.from_pretrained(name).eval(), model)
    text = "translate English to German: Don't pay $3.50, Zoë!"
    [ids] = model.tokenizers.source.encode([text])
    assert [*ids, 1] == transformers.AutoTokenizer.from_pretrained(name)(text).input_ids
