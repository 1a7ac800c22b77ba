"""The settings and weights of transformers' Marian and M2M100, which name them as fairseq does."""

from typing import Any

from nmtkit.config.model import Activation, TransformerConfig
from nmtkit.errors import NmtkitError
from nmtkit.importers.folder import ModelFolder
from nmtkit.kernels.interface import Floats

# They were trained on up to about 500 tokens, but on single sentences.
MAX_SOURCE_LENGTH = 256

_ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "swish": "swish",
    "silu": "swish",
    "gelu": "exact-gelu",
    "gelu_new": "gelu",
}


def convert(folder: ModelFolder, **particular: Any) -> tuple[TransformerConfig, dict[str, Floats]]:
    """`particular` holds the fields of our configuration that tell the two models apart."""
    shape = _shape(folder.settings) | particular
    theirs = folder.weights()
    tables = [f"model.{stack}.embed_tokens.weight" for stack in ("encoder", "decoder")]
    source = theirs.any_of(tables[0], "model.shared.weight", tables[1], "lm_head.weight")
    weights, target = {"encoder.embedding": source}, source
    if not shape.get("share_embeddings", True):
        target = weights["decoder.embedding"] = theirs.any_of(tables[1], "lm_head.weight")
    if _uses_stored_output(folder.settings):
        weights |= theirs.untied_output(target)
    if (bias := theirs.get("final_logits_bias")) is not None and bias.any():
        weights["output.bias"] = bias.ravel()
    config = TransformerConfig(
        source_vocab_size=len(source),
        target_vocab_size=len(target),
        tie_output="output.weight" not in weights,
        output_bias="output.bias" in weights,
        **shape,
    )
    layers = {ours: theirs.stacked(names) for ours, names in their_names(config).items()}
    return config, weights | layers


def _uses_stored_output(settings: dict[str, Any]) -> bool:
    """Before version 5, transformers tied it whatever the file held.

    Many OPUS-MT models, such as the `tc-big` ones, were so published with a random one.
    """
    major = int((settings.get("transformers_version") or "0").partition(".")[0])
    return major >= 5 or not settings.get("tie_word_embeddings", True)


def _shape(settings: dict[str, Any]) -> dict[str, Any]:
    if (activation := settings["activation_function"]) not in _ACTIVATIONS:
        raise NmtkitError(f"Models with the activation {activation} are not supported.")
    for size in "attention_heads", "ffn_dim":
        if settings[f"encoder_{size}"] != settings[f"decoder_{size}"]:
            raise NmtkitError(f"Encoders and decoders that differ in {size} are not supported.")
    return {
        "encoder_layers": settings["encoder_layers"],
        "decoder_layers": settings["decoder_layers"],
        "width": settings["d_model"],
        "feed_forward_width": settings["encoder_ffn_dim"],
        "heads": settings["encoder_attention_heads"],
        "activation": _ACTIVATIONS[activation],
        "scale_embeddings": settings["scale_embedding"],
    }


def their_names(config: TransformerConfig) -> dict[str, list[str]]:
    """Each weight in our layers, and those of theirs that are stacked to make it."""
    weights = {}
    for stack, depth in ("encoder", config.encoder_layers), ("decoder", config.decoder_layers):
        modules = {"norm": ["layer_norm"]} if config.norm_position == "pre" else {}
        for layer in range(depth):
            for ours, parts in _layer_modules(stack).items():
                modules[f"{layer}.{ours}"] = [f"layers.{layer}.{part}" for part in parts]
        for ours, parts in modules.items():
            factor = "gain" if ours.endswith("norm") else "weight"
            for our_kind, kind in (factor, "weight"), ("bias", "bias"):
                names = [f"model.{stack}.{part}.{kind}" for part in parts]
                weights[f"{stack}.{ours}.{our_kind}"] = names
    return weights


def _layer_modules(stack: str) -> dict[str, list[str]]:
    """Each of our modules, and those of theirs that are stacked to make it."""
    modules = {
        "self_attention.norm": ["self_attn_layer_norm"],
        "self_attention.input": [f"self_attn.{each}_proj" for each in "qkv"],
        "self_attention.output": ["self_attn.out_proj"],
        "feed_forward.norm": ["final_layer_norm"],
        "feed_forward.input": ["fc1"],
        "feed_forward.output": ["fc2"],
    }
    if stack == "decoder":
        modules |= {
            "source_attention.norm": ["encoder_attn_layer_norm"],
            "source_attention.input": ["encoder_attn.q_proj"],
            "source_attention.output": ["encoder_attn.out_proj"],
            "memory": ["encoder_attn.k_proj", "encoder_attn.v_proj"],
        }
    return modules
