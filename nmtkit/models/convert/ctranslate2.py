"""A checkpoint as a CTranslate2 model folder."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from nmtkit.config.models import TransformerConfig
from nmtkit.errors import NmtkitError
from nmtkit.files import staged
from nmtkit.kernels.interface import Floats
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.embeddings import sinusoids
from nmtkit.text.tokenizer import Tokenizer

USAGE_FILE = "nmtkit.json"
_MASKED_LOGIT = -10_000  # A logit that no softmax gives any probability, and that float16 holds.


def export_ctranslate2(checkpoint: Checkpoint, folder: Path, quantization: str | None) -> None:
    """Also writes the tokenizers, and the tokens that a caller must put around a sentence."""
    config = checkpoint.config
    if checkpoint.image_network:
        raise NmtkitError(
            "This model reads pictures, which CTranslate2 cannot. Export it without --format."
        )
    if not isinstance(config, TransformerConfig):
        raise NmtkitError(
            "This is a recurrent model, and CTranslate2 runs only Transformers. "
            "Export it without --format."
        )
    if not config.has_encoder:
        raise NmtkitError(
            "This model has no encoder, which CTranslate2's translator needs. "
            "Export it without --format."
        )
    try:
        from ctranslate2 import specs
    except ImportError as error:
        raise NmtkitError("Exporting needs ctranslate2. Run `pip install ctranslate2`.") from error

    activations = specs.Activation
    spec = specs.TransformerSpec.from_config(
        (config.encoder_layers, config.decoder_layers),
        config.heads,
        pre_norm=config.norm_position == "pre",
        activation={
            "relu": activations.RELU,
            "swish": activations.SWISH,
            "gelu": activations.GELUTanh,
            "exact-gelu": activations.GELU,
        }[config.activation],
        ffn_glu=config.gated,
        relative_attention_bias=config.positions == "relative",
        rms_norm=config.norm == "rms",
    )
    _WeightCopier(config, dict(checkpoint.weights)).copy_into(spec)
    source, target = checkpoint.tokenizers
    pieces = _vocabulary(target, checkpoint.tags, config.target_vocab_size)
    if config.output_bias and pieces[checkpoint.start_id] == "<pad>":
        # Marian starts from this token, but was never trained not to write it.
        spec.decoder.projection.bias = spec.decoder.projection.bias.copy()
        spec.decoder.projection.bias[checkpoint.start_id] = _MASKED_LOGIT
    spec.register_source_vocabulary(_vocabulary(source, checkpoint.tags, config.source_vocab_size))
    spec.register_target_vocabulary(pieces)
    first = checkpoint.start_id if config.lead_in_id is None else config.lead_in_id
    spec.config.bos_token = pieces[first]
    # A tag takes the start token's place, so the caller gives that as the prefix.
    given_start = bool(checkpoint.tags) and config.lead_in_id is None
    spec.config.decoder_start_token = None if given_start else pieces[first]
    spec.config.eos_token, spec.config.unk_token = pieces[target.end_id], pieces[target.unknown_id]
    spec.config.layer_norm_epsilon = config.norm_epsilon
    spec.validate()
    spec.optimize(quantization=quantization)
    with staged(folder) as partial:
        partial.mkdir()
        spec.save(str(partial))
        usage = {"tokenizers": checkpoint.tokenizers.save(partial)} | _prefixes(checkpoint, pieces)
        (partial / USAGE_FILE).write_text(json.dumps(usage, indent=2) + "\n")


def _prefixes(checkpoint: Checkpoint, target_pieces: list[str]) -> dict[str, Any]:
    source = checkpoint.tokenizers.source
    pieces = [*source.pieces(), *checkpoint.tags]
    return {
        "source_suffix": [pieces[source.end_id]],
        "directions": {
            f"{each.source}-{each.target}": {
                "source_prefix": [pieces[token] for token in checkpoint.input_format(each).prompt],
                "target_prefix": [target_pieces[checkpoint.input_format(each).start_id]]
                if each.start or checkpoint.tags
                else [],
            }
            for each in checkpoint.directions
        },
        "languages": checkpoint.languages,
    }


def _vocabulary(tokenizer: Tokenizer, tags: tuple[str, ...], size: int) -> list[str]:
    named = [*tokenizer.pieces(), *tags]
    return named + [f"<unused_{token}>" for token in range(len(named), size)]


class _WeightCopier:
    def __init__(self, config: TransformerConfig, weights: dict[str, Floats]) -> None:
        self.config, self.weights = config, weights

    def copy_into(self, spec: Any) -> None:
        weights = self.weights
        target_embedding = weights.get("decoder.embedding", weights["encoder.embedding"])
        spec.encoder.embeddings[0].weight = weights["encoder.embedding"]
        spec.decoder.embeddings.weight = target_embedding
        spec.decoder.projection.weight = weights.get("output.weight", target_embedding)
        if self.config.output_bias:
            spec.decoder.projection.bias = weights["output.bias"]
        if self.config.scale_output:
            spec.decoder.scale_outputs = self.config.width**-0.5
        self.stack(spec.encoder, "encoder")
        self.stack(spec.decoder, "decoder")

    def stack(self, spec: Any, name: str) -> None:
        config = self.config
        spec.scale_embeddings = config.scale_embeddings
        if config.positions == "sinusoidal":
            spec.position_encodings.encodings = sinusoids(config)
        if config.norm_position == "pre":
            self.norm(spec.layer_norm, f"{name}.norm")
        for index, layer in enumerate(spec.layer):
            self.attention(layer.self_attention, f"{name}.{index}.self_attention")
            if config.positions == "relative":
                layer.self_attention.relative_attention_bias = self.weights[f"{name}.relative_bias"]
                reach = np.int32(config.relative_reach)
                layer.self_attention.relative_attention_max_distance = reach
            if name == "decoder":
                self.attention(layer.attention, f"{name}.{index}.source_attention")
                self.linear([layer.attention.linear[1]], f"{name}.{index}.memory")
            self.feed_forward(layer.ffn, f"{name}.{index}.feed_forward")

    def attention(self, spec: Any, name: str) -> None:
        if not self.config.scale_attention:
            spec.queries_scale = 1.0
        self.norm(spec.layer_norm, f"{name}.norm")
        self.linear([spec.linear[0]], f"{name}.input")
        self.linear([spec.linear[-1]], f"{name}.output")

    def feed_forward(self, spec: Any, name: str) -> None:
        self.norm(spec.layer_norm, f"{name}.norm")
        halves = [spec.linear_0, spec.linear_0_noact] if self.config.gated else [spec.linear_0]
        self.linear(halves, f"{name}.input")
        self.linear([spec.linear_1], f"{name}.output")

    def linear(self, specs: list[Any], name: str) -> None:
        """Deal the outputs out evenly among `specs`."""
        for kind in ("weight", "bias") if self.config.biases else ("weight",):
            parts = np.split(self.weights[f"{name}.{kind}"], len(specs))
            for spec, part in zip(specs, parts, strict=True):
                setattr(spec, kind, part)

    def norm(self, spec: Any, name: str) -> None:
        spec.gamma = self.weights[f"{name}.gain"]
        if self.config.norm == "layer":
            spec.beta = self.weights[f"{name}.bias"]
