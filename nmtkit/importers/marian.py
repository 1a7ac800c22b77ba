"""OPUS-MT and other Marian models in transformers' layout, as settings of our Transformer."""

import re
from collections.abc import Iterable, Iterator

from nmtkit.checkpoint import Checkpoint
from nmtkit.errors import NmtkitError
from nmtkit.importers.fairseq_layout import MAX_SOURCE_LENGTH, convert
from nmtkit.importers.folder import ModelFolder
from nmtkit.text.languages import ANY_LANGUAGE, Direction, by_standard_code, standard_code
from nmtkit.text.tokenizer import IdMap, MappedTokenizer, Tokenizer, Tokenizers

_TAG = re.compile(r">>([\w-]+)<<")
# Sound models lack a few rare pieces: opus-mt-zh-en lacks 39 of 32,000.
_LEAST_COVERED = 0.9


def import_marian(folder: ModelFolder) -> Checkpoint:
    settings = folder.settings
    source_ids = target_ids = IdMap.of(folder.json("vocab.json"), _TAG)
    if folder.tokenizer_settings.get("separate_vocabs"):
        target_ids = IdMap.of(folder.json("target_vocab.json"), _TAG)
    tokenizers = Tokenizers(
        MappedTokenizer((folder.path / "source.spm").read_bytes(), source_ids),
        MappedTokenizer((folder.path / "target.spm").read_bytes(), target_ids),
    )
    _refuse_uncovered(folder, tokenizers.source)
    shared = settings.get("share_encoder_decoder_embeddings", True)
    config, weights = convert(folder, norm_position="post", share_embeddings=shared)
    directions = _directions(folder, source_ids)
    start_id = settings["decoder_start_token_id"]
    return Checkpoint(config, weights, tokenizers, directions, start_id, MAX_SOURCE_LENGTH)


def _refuse_uncovered(folder: ModelFolder, source: Tokenizer) -> None:
    """Some published conversions have the target's vocabulary alone, and translate into junk."""
    covered, own = len(source.input_pieces()), Tokenizer(source.model).size
    if covered < _LEAST_COVERED * own:
        raise NmtkitError(
            f"The vocab.json in {folder.path} has only {covered:,} of the {own:,} pieces in "
            "source.spm, so the model could not read its input. Use another conversion of it."
        )


def _directions(folder: ModelFolder, ids: IdMap) -> tuple[Direction, ...]:
    names = (folder.tokenizer_settings.get(f"{side}_lang") for side in Tokenizers._fields)
    source, target = _languages(names)
    tags = by_standard_code((tag[1], tag[0]) for tag in map(_TAG.fullmatch, ids.controls) if tag)
    tagged = tuple(Direction(source, code, tag) for code, tag in tags.items())
    return tagged or (Direction(source, target),)


def _languages(names: Iterable[str | None]) -> Iterator[str]:
    """OPUS-MT also names groups, such as ROMANCE, `de_nl` or `gmw`, without their members."""
    from langcodes import tag_is_valid
    from langcodes.registry_parser import parse_registry

    groups = {entry["Subtag"] for entry in parse_registry() if entry.get("Scope") == "collection"}
    for name in names:
        if name and name.isalpha() and tag_is_valid(name) and name not in groups:
            yield standard_code(name)
        else:
            yield ANY_LANGUAGE
