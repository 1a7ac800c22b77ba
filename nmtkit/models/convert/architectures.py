"""T5, OPUS-MT, M2M100 and NLLB in transformers' layout, as settings of our Transformer."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from nmtkit.config.models import Activation, TransformerConfig
from nmtkit.errors import NmtkitError
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.convert.folder import FAST_FILE, ModelFolder, sentencepiece_model
from nmtkit.models.weights import LazyTensor, LazyWeights
from nmtkit.text.languages import ANY_LANGUAGE, Direction, by_standard_code, standard_code
from nmtkit.text.tokenizer import (
    IdMap,
    MappedTokenizer,
    SentencePieceTokenizer,
    Tokenizer,
    Tokenizers,
)

# All of them were trained on up to about 500 tokens, but to translate single sentences.
_MAX_SOURCE_LENGTH = 256

# The translation tasks of T5's training mixture.
_T5_LANGUAGES = {"de": "German", "fr": "French", "ro": "Romanian"}
# MADLAD-400 is asked for a target language by a piece of its vocabulary.
_MADLAD_TAG = re.compile(r"<2([a-z]{2,3}(?:_[A-Za-z]+)?)>")
_T5_ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "gelu": "exact-gelu",
    "gated-relu": "relu",
    "gated-gelu": "gelu",
    "gated-silu": "swish",
}

_FAIRSEQ_ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "swish": "swish",
    "silu": "swish",
    "gelu": "exact-gelu",
    "gelu_new": "gelu",
}

_MARIAN_TAG = re.compile(r">>([\w-]+)<<")
# Sound models lack a few rare pieces: opus-mt-zh-en lacks 39 of 32,000.
_LEAST_COVERED = 0.9

_M2M100_TAG = re.compile(r"__([a-z]{2,3})__|([a-z]{3}_[A-Z][a-z]{3})")
# Their tags follow the vocabulary in this order, which the model's files do not record.
_M2M100_LANGUAGES = """
af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he
hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no
ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo
zh zu
"""


def _language_tags(pattern: re.Pattern[str], pieces: Iterable[str]) -> dict[str, str]:
    """Each language's tag. The one group of `pattern` that matches is the language's code."""
    tags = filter(None, map(pattern.fullmatch, pieces))
    return by_standard_code(("".join(tag.groups("")), tag[0]) for tag in tags)


def import_t5(folder: ModelFolder) -> Checkpoint:
    tokenizer = SentencePieceTokenizer(sentencepiece_model(folder, "spiece.model"))
    settings, theirs = folder.settings, folder.weights()
    tables = [f"{stack}.embed_tokens.weight" for stack in ("encoder", "decoder")]
    embedding = theirs.any_of("shared.weight", *tables)
    weights = {"encoder.embedding": embedding} | theirs.untied_output(embedding)
    config = _t5_config(settings, tied="output.weight" not in weights)
    for name, sources in _t5_names(config).items():
        weights[name] = theirs.stacked([f"{source}.weight" for source in sources])
    tags = _language_tags(_MADLAD_TAG, tokenizer.pieces())
    directions = tuple(Direction(ANY_LANGUAGE, code, tag) for code, tag in tags.items())
    return Checkpoint(
        config,
        LazyWeights(weights),
        Tokenizers(tokenizer, tokenizer),
        directions or _t5_directions(settings),
        settings.get("decoder_start_token_id", 0),
        _MAX_SOURCE_LENGTH,
    )


def _t5_config(settings: dict[str, Any], tied: bool) -> TransformerConfig:
    feed_forward = settings.get("feed_forward_proj", "relu")
    if feed_forward not in _T5_ACTIVATIONS:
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
        activation=_T5_ACTIVATIONS[feed_forward],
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


def _t5_names(config: TransformerConfig) -> dict[str, list[str]]:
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


def _t5_directions(settings: dict[str, Any]) -> tuple[Direction, ...]:
    declared = [
        Direction(pair[1], pair[2], task["prefix"].strip())
        for name, task in (settings.get("task_specific_params") or {}).items()
        if (pair := re.fullmatch(r"translation_(\w+)_to_(\w+)", name)) and "prefix" in task
    ]
    usual = [
        Direction("en", code, f"translate English to {name}:")
        for code, name in _T5_LANGUAGES.items()
    ]
    return tuple(declared or usual)


def _convert_fairseq(
    folder: ModelFolder, **particular: Any
) -> tuple[TransformerConfig, LazyWeights]:
    """Marian and M2M100 both have fairseq's layers. `particular` has the settings that differ."""
    shape = _fairseq_shape(folder.settings) | particular
    theirs = folder.weights()
    tables = [f"model.{stack}.embed_tokens.weight" for stack in ("encoder", "decoder")]
    source = theirs.any_of(tables[0], "model.shared.weight", tables[1], "lm_head.weight")
    weights, target = {"encoder.embedding": source}, source
    if not shape.get("share_embeddings", True):
        target = weights["decoder.embedding"] = theirs.any_of(tables[1], "lm_head.weight")
    if _uses_stored_output(folder.settings):
        weights |= theirs.untied_output(target)
    if (bias := theirs.get("final_logits_bias")) is not None and bias.read().any():
        row = bias.read().flatten()
        weights["output.bias"] = LazyTensor(row.shape, row.copy)
    config = TransformerConfig(
        source_vocab_size=source.shape[0],
        target_vocab_size=target.shape[0],
        tie_output="output.weight" not in weights,
        output_bias="output.bias" in weights,
        **shape,
    )
    layers = {ours: theirs.stacked(names) for ours, names in their_names(config).items()}
    return config, LazyWeights(weights | layers)


def _uses_stored_output(settings: dict[str, Any]) -> bool:
    """Before version 5, transformers tied it whatever the file held.

    Many OPUS-MT models, such as the `tc-big` ones, were so published with a random one.
    """
    major = int((settings.get("transformers_version") or "0").partition(".")[0])
    return major >= 5 or not settings.get("tie_word_embeddings", True)


def _fairseq_shape(settings: dict[str, Any]) -> dict[str, Any]:
    if (activation := settings["activation_function"]) not in _FAIRSEQ_ACTIVATIONS:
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
        "activation": _FAIRSEQ_ACTIVATIONS[activation],
        "scale_embeddings": settings["scale_embedding"],
    }


def their_names(config: TransformerConfig) -> dict[str, list[str]]:
    """Each weight in our layers, and those of theirs that are stacked to make it."""
    weights = {}
    for stack, depth in ("encoder", config.encoder_layers), ("decoder", config.decoder_layers):
        modules = {"norm": ["layer_norm"]} if config.norm_position == "pre" else {}
        for layer in range(depth):
            for ours, parts in _fairseq_layer(stack).items():
                modules[f"{layer}.{ours}"] = [f"layers.{layer}.{part}" for part in parts]
        for ours, parts in modules.items():
            factor = "gain" if ours.endswith("norm") else "weight"
            for our_kind, kind in (factor, "weight"), ("bias", "bias"):
                names = [f"model.{stack}.{part}.{kind}" for part in parts]
                weights[f"{stack}.{ours}.{our_kind}"] = names
    return weights


def _fairseq_layer(stack: str) -> dict[str, list[str]]:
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


def import_marian(folder: ModelFolder) -> Checkpoint:
    settings = folder.settings
    source_ids = target_ids = IdMap.of(folder.json("vocab.json"), _MARIAN_TAG)
    if folder.tokenizer_settings.get("separate_vocabs"):
        target_ids = IdMap.of(folder.json("target_vocab.json"), _MARIAN_TAG)
    tokenizers = Tokenizers(
        MappedTokenizer((folder.path / "source.spm").read_bytes(), source_ids),
        MappedTokenizer((folder.path / "target.spm").read_bytes(), target_ids),
    )
    _refuse_uncovered(folder, tokenizers.source)
    shared = settings.get("share_encoder_decoder_embeddings", True)
    config, weights = _convert_fairseq(folder, norm_position="post", share_embeddings=shared)
    directions = _marian_directions(folder, source_ids)
    start_id = settings["decoder_start_token_id"]
    return Checkpoint(config, weights, tokenizers, directions, start_id, _MAX_SOURCE_LENGTH)


def _refuse_uncovered(folder: ModelFolder, source: Tokenizer) -> None:
    """Some published conversions have the target's vocabulary alone, and translate into junk."""
    covered, own = len(source.input_pieces()), SentencePieceTokenizer(source.model).size
    if covered < _LEAST_COVERED * own:
        raise NmtkitError(
            f"The vocab.json in {folder.path} has only {covered:,} of the {own:,} pieces in "
            "source.spm, so the model could not read its input. Use another conversion of it."
        )


def _marian_directions(folder: ModelFolder, ids: IdMap) -> tuple[Direction, ...]:
    names = (folder.tokenizer_settings.get(f"{side}_lang") for side in Tokenizers._fields)
    source, target = _marian_languages(names)
    tags = _language_tags(_MARIAN_TAG, ids.controls)
    tagged = tuple(Direction(source, code, tag) for code, tag in tags.items())
    return tagged or (Direction(source, target),)


def _marian_languages(names: Iterable[str | None]) -> Iterator[str]:
    """OPUS-MT also names groups, such as ROMANCE, `de_nl` or `gmw`, without their members."""
    from langcodes import tag_is_valid
    from langcodes.registry_parser import parse_registry

    groups = {entry["Subtag"] for entry in parse_registry() if entry.get("Scope") == "collection"}
    for name in names:
        if name and name.isalpha() and tag_is_valid(name) and name not in groups:
            yield standard_code(name)
        else:
            yield ANY_LANGUAGE


def import_m2m100(folder: ModelFolder) -> Checkpoint:
    _refuse_other_tagging(folder)
    model = sentencepiece_model(folder, "sentencepiece.bpe.model")
    is_nllb = not (folder.path / "vocab.json").exists()
    ids = IdMap.of(_nllb_ids(folder, model) if is_nllb else _m2m100_ids(folder), _M2M100_TAG)
    if not (languages := _language_tags(_M2M100_TAG, ids.controls)):
        raise NmtkitError(
            f"{folder.path} names no languages: it lacks M2M100's vocab.json or NLLB's "
            f"{FAST_FILE}. Save the tokenizer beside the model."
        )
    # The decoder reads their start token and then the target's tag, which is our start token.
    start_id = folder.settings["decoder_start_token_id"]
    config, weights = _convert_fairseq(folder, sinusoids="fairseq", lead_in_id=start_id)
    tokenizer = MappedTokenizer(model, ids)
    tokenizers = Tokenizers(tokenizer, tokenizer)
    return Checkpoint(config, weights, tokenizers, (), start_id, _MAX_SOURCE_LENGTH, languages)


def _refuse_other_tagging(folder: ModelFolder) -> None:
    for name, usual in ("language_codes", "m2m100"), ("legacy_behaviour", False):
        if (value := folder.tokenizer_settings.get(name, usual)) != usual:
            raise NmtkitError(f"M2M100 and NLLB tokenizers with {name}={value} are not supported.")


def _m2m100_ids(folder: ModelFolder) -> dict[str, int]:
    ids = folder.json("vocab.json")
    tags = [f"__{code}__" for code in _M2M100_LANGUAGES.split()]
    return ids | {tag: token for token, tag in enumerate(tags, len(ids))}


def _nllb_ids(folder: ModelFolder, model: bytes) -> dict[str, int]:
    if described := folder.optional_json(FAST_FILE):
        added = {token["content"]: token["id"] for token in described["added_tokens"]}
        return described["model"]["vocab"] | added
    # fairseq has four control tokens where SentencePiece has three.
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *SentencePieceTokenizer(model).pieces()[3:]]
    added = folder.tokenizer_settings.get("added_tokens_decoder", {})
    return {piece: token for token, piece in enumerate(pieces)} | {
        entry["content"]: int(token) for token, entry in added.items()
    }
