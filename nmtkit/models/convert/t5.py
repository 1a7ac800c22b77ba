"""T5 checkpoints in transformers' layout, as settings of our Transformer."""

import re
from typing import Any

from nmtkit.config.models import Activation, TransformerConfig
from nmtkit.errors import NmtkitError
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.convert.folder import ModelFolder, sentencepiece_model
from nmtkit.text.languages import ANY_LANGUAGE, Direction, by_standard_code
from nmtkit.text.tokenizer import SentencePieceTokenizer, Tokenizer, Tokenizers

# T5 was trained on up to 512 tokens, but its translations were of single sentences.
_MAX_SOURCE_LENGTH = 256
# The translation tasks of T5's training mixture.
_LANGUAGES = {"de": "German", "fr": "French", "ro": "Romanian"}
# MADLAD-400 is asked for a target language by a piece of its vocabulary.
_TAG = re.compile(r"<2([a-z]{2,3}(?:_[A-Za-z]+)?)>")
_ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "gelu": "exact-gelu",
    "gated-relu": "relu",
    "gated-gelu": "gelu",
    "gated-silu": "swish",
}


def import_t5(folder: ModelFolder) -> Checkpoint:
    tokenizer = SentencePieceTokenizer(sentencepiece_model(folder, "spiece.model"))
    settings, theirs = folder.settings, folder.weights()
    tables = [f"{stack}.embed_tokens.weight" for stack in ("encoder", "decoder")]
    embedding = theirs.any_of("shared.weight", *tables)
    weights = {"encoder.embedding": embedding} | theirs.untied_output(embedding)
    config = _config(settings, tied="output.weight" not in weights)
    for name, sources in _renaming(config).items():
        weights[name] = theirs.stacked([f"{source}.weight" for source in sources])
    return Checkpoint(
        config,
        weights,
        Tokenizers(tokenizer, tokenizer),
        _tagged_directions(tokenizer) or _directions(settings),
        settings.get("decoder_start_token_id", 0),
        _MAX_SOURCE_LENGTH,
    )


def _config(settings: dict[str, Any], tied: bool) -> TransformerConfig:
    feed_forward = settings.get("feed_forward_proj", "relu")
    if feed_forward not in _ACTIVATIONS:
        raise NmtkitError(f"T5 models with a {feed_forward} feed-forward block are not supported.")
    scales_output = settings.get("scale_decoder_outputs", settings.get("tie_word_embeddings", True))
    return TransformerConfig(
        source_vocab_size=settings["vocab_size"],
        target_vocab_size=settings["vocab_size"],
        encoder_layers=settings["num_layers"],
        decoder_layers=settings.get("num_decoder_layers") or settings["num_layers"],
        width=settings["d_model"],
        feed_forward_width=settings["d_ff"],
        heads=settings["num_heads"],
        head_width=settings["d_kv"],
        norm="rms",
        norm_epsilon=settings["layer_norm_epsilon"],
        activation=_ACTIVATIONS[feed_forward],
        gated=feed_forward.startswith("gated"),
        biases=False,
        positions="relative",
        relative_buckets=settings["relative_attention_num_buckets"],
        relative_reach=settings.get("relative_attention_max_distance", 128),
        tie_output=tied,
        scale_embeddings=False,
        scale_attention=False,
        scale_output=scales_output and settings["model_type"] == "t5",
    )


def _renaming(config: TransformerConfig) -> dict[str, list[str]]:
    """Each of our weights, and those of theirs that are stacked to make it."""
    names = {}
    for stack, depth in ("encoder", config.encoder_layers), ("decoder", config.decoder_layers):
        names[f"{stack}.norm.gain"] = [f"{stack}.final_layer_norm"]
        names[f"{stack}.relative_bias"] = [
            f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"
        ]
        blocks = [("self_attention", "SelfAttention", ["q", "k", "v"], "o")]
        if stack == "decoder":
            blocks.append(("source_attention", "EncDecAttention", ["q"], "o"))
        blocks.append(
            ("feed_forward", "DenseReluDense", ["wi_0", "wi_1"] if config.gated else ["wi"], "wo")
        )
        for layer in range(depth):
            for number, (block, module, inputs, output) in enumerate(blocks):
                ours, theirs = f"{stack}.{layer}.{block}", f"{stack}.block.{layer}.layer.{number}"
                names[f"{ours}.norm.gain"] = [f"{theirs}.layer_norm"]
                names[f"{ours}.input.weight"] = [f"{theirs}.{module}.{each}" for each in inputs]
                names[f"{ours}.output.weight"] = [f"{theirs}.{module}.{output}"]
    for layer in range(config.decoder_layers):
        module = f"decoder.block.{layer}.layer.1.EncDecAttention"
        names[f"decoder.{layer}.memory.weight"] = [f"{module}.k", f"{module}.v"]
    return names


def _tagged_directions(tokenizer: Tokenizer) -> tuple[Direction, ...]:
    tags = filter(None, map(_TAG.fullmatch, tokenizer.pieces()))
    targets = by_standard_code((tag[1], tag[0]) for tag in tags)
    return tuple(Direction(ANY_LANGUAGE, code, tag) for code, tag in targets.items())


def _directions(settings: dict[str, Any]) -> tuple[Direction, ...]:
    declared = [
        Direction(pair[1], pair[2], task["prefix"].strip())
        for name, task in (settings.get("task_specific_params") or {}).items()
        if (pair := re.fullmatch(r"translation_(\w+)_to_(\w+)", name)) and "prefix" in task
    ]
    usual = [
        Direction("en", code, f"translate English to {name}:") for code, name in _LANGUAGES.items()
    ]
    return tuple(declared or usual)
