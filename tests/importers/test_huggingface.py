import json

import numpy as np
import pytest
import torch

from nmtkit import NmtkitError
from nmtkit.importers import huggingface
from nmtkit.importers.locate import load_model
from nmtkit.kernels.interface import Packed
from nmtkit.kernels.reference import TorchKernels


@pytest.fixture
def save_t5(make_checkpoint, tmp_path):
    import transformers

    def save(**settings):
        tokenizer = make_checkpoint().tokenizers.source
        sizes = {"d_model": 64, "d_kv": 32, "d_ff": 128, "num_heads": 4, "num_layers": 2}
        config = transformers.T5Config(
            vocab_size=tokenizer.size + 9, decoder_start_token_id=0, **sizes | settings
        )
        torch.manual_seed(0)
        transformers.T5ForConditionalGeneration(config).save_pretrained(tmp_path / "t5")
        (tmp_path / "t5/spiece.model").write_bytes(tokenizer.model)
        return tmp_path / "t5"

    return save


def assert_same_log_probs(name):
    import transformers

    # Long enough to reach the last bucket of relative positions.
    source, inputs = np.random.default_rng(0).integers(3, 250, (2, 150)).tolist()
    theirs = transformers.T5ForConditionalGeneration.from_pretrained(name).eval()
    logits = theirs(torch.tensor([source]), decoder_input_ids=torch.tensor([inputs])).logits[0]
    ours = load_model(name).model(TorchKernels())
    found = ours.head(ours.teacher_force(Packed.of([source]), Packed.of([inputs])))
    torch.testing.assert_close(found, logits.detach(), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1},
    ],
)
def test_logits_equal_those_of_transformers(save_t5, settings):
    assert_same_log_probs(save_t5(**settings))


def test_t5_small_has_the_logits_and_tokens_of_transformers(t5_small):
    import transformers

    assert_same_log_probs(t5_small)
    text = "translate English to German: Don't pay $3.50, Zoë!"
    [ids] = load_model(t5_small).tokenizers.source.encode([text])
    assert [*ids, 1] == transformers.AutoTokenizer.from_pretrained(t5_small)(text).input_ids


def test_a_hub_model_is_converted_once_and_then_needs_no_network(save_t5, tmp_path, monkeypatch):
    folder = save_t5()
    monkeypatch.setenv("NMTKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface, "_download", lambda *_: folder)
    first = load_model("someone/t5")
    monkeypatch.delattr(huggingface, "_download")
    assert load_model("someone/t5").config == first.config


@pytest.mark.parametrize("name", ["runs/mistyped", "checkpoints", "./a/b", "/a/b", "a/b/c"])
def test_a_local_name_never_goes_to_the_hub(name, tmp_path, monkeypatch):
    (tmp_path / "runs").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(huggingface, "_download")
    with pytest.raises(NmtkitError, match="There is no model at"):
        load_model(name)


def test_another_architecture_is_refused_by_name(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    with pytest.raises(NmtkitError, match="architecture gpt2"):
        load_model(tmp_path)
