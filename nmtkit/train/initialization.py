"""The model with which a new run starts: a new one, or a pretrained one made to fit the data."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from nmtkit.config.models import PRESETS, family_of
from nmtkit.config.schema import flag_of
from nmtkit.config.training import DEFAULT_CAPTIONER, DEFAULT_PRESET, ModelChoice
from nmtkit.data.manifest import DataFolder
from nmtkit.errors import NmtkitError
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.loading import load_model
from nmtkit.text.languages import Direction, tag_of

logger = logging.getLogger(__name__)


def initial_model(data: DataFolder, choice: ModelChoice) -> Checkpoint:
    if choice.finetune_from_model:
        return _pretrained(choice.finetune_from_model, data, choice)
    directions = tuple(_new_direction(pair, data) for pair in data.pairs)
    tags = _tags(directions)
    source, target = data.tokenizers
    arch = choice.arch or (DEFAULT_CAPTIONER if data.captions else DEFAULT_PRESET)
    family, shape = family_of(arch), PRESETS[arch] | choice.shape
    if foreign := shape.keys() - {option.name for option in family.options()}:
        raise NmtkitError(f"--arch {arch} has no {', '.join(sorted(map(flag_of, foreign)))}.")
    shape |= _picture_shape(data, shape.get("pool_picture"))
    own_tokens = len(tags) + shape.get("picture_cells", 0)
    config = family(
        source_vocab_size=source.size + own_tokens,
        target_vocab_size=target.size + own_tokens,
        share_embeddings=data.tokenizers.shared,
        **shape,
    )
    return Checkpoint(
        config,
        {},
        data.tokenizers,
        directions,
        target.end_id,
        0,
        tags=tags,
        context=data.context,
        image_network=data.pictures.network if data.pictures else None,
    )


def _picture_shape(data: DataFolder, pooled: bool | None) -> dict[str, Any]:
    if not data.pictures:
        if pooled is not None:
            raise NmtkitError(
                f"This model reads pictures, and {data.path} has none. Choose another --arch, "
                "leave out --pool-picture, or run `nmtkit preprocess --images`."
            )
        return {}
    network, pooled = data.pictures.network, not data.captions if pooled is None else pooled
    cells = 1 if pooled else network.cells
    return {"picture_width": network.width, "picture_cells": cells, "pool_picture": pooled}


def model_differences(model: Checkpoint, data: DataFolder, choice: ModelChoice) -> list[str]:
    """How an existing model differs from what the data and the flags ask for."""
    shape, family = asdict(model.config), model.config.family
    if choice.arch and family_of(choice.arch).family != family:
        found = [f"it is a {family} model, and --arch {choice.arch} is not"]
    else:
        found = [
            f"{flag_of(name) if hasattr(choice, name) else name} is {shape.get(name)} there and "
            f"{value} here"
            for name, value in choice.shape.items()
            if shape.get(name) != value
        ]
    networks = model.image_network, data.pictures and data.pictures.network
    if len({network and network.fingerprint for network in networks}) > 1:
        own, other = (network.name if network else "none" for network in networks)
        found.append(f"the image network is {own} there and another ({other}) in {data.path}")
    sides = zip(model.tokenizers._fields, model.tokenizers, data.tokenizers, strict=True)
    return found + [
        f"the {side} tokenizer is not that of {data.path}"
        for side, own, other in sides
        if own.fingerprint != other.fingerprint
    ]


def _new_direction(pair: tuple[str, str], data: DataFolder) -> Direction:
    """With several target languages, the decoder starts from a tag. The encoder gets none."""
    several = len({target for _, target in data.pairs}) > 1
    return Direction(*pair, start=tag_of(pair[1]) if several else "")


def _tags(directions: Sequence[Direction]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.start for each in directions if each.start))


def _pretrained(name: str, data: DataFolder, choice: ModelChoice) -> Checkpoint:
    model = load_model(name)
    if found := model_differences(model, data, choice):
        raise NmtkitError(
            f"{name} cannot be fine-tuned so: {'; '.join(found)}. Leave out the size flags, and "
            f"prepare the data with the model's own tokenizer (`nmtkit preprocess --bpe {name}`)."
        )
    directions = [_pretrained_direction(model, name, pair, data) for pair in data.pairs]
    for number, direction in enumerate(directions):
        # Two varieties of a language that the model takes for one must be told apart.
        alike = {each.target for each in directions if each[2:] == direction[2:]}
        if len(alike) > 1 and direction.target not in model.targets:
            directions[number] = direction._replace(start=tag_of(direction.target))
    own = {each.start for each in model.directions} | set(model.languages.values())
    model = _with_tags(model, tuple(tag for tag in _tags(directions) if tag not in own))
    return replace(model, directions=tuple(directions), languages={}, context=data.context)


def _pretrained_direction(
    model: Checkpoint, name: str, pair: tuple[str, str], data: DataFolder
) -> Direction:
    """The direction with the model's own prompt or tags for this pair, if it has any."""
    if (tag := tag_of(pair[1])) in model.tags and not any(d.prompt for d in model.directions):
        return Direction(*pair, start=tag)
    try:
        return Direction(*pair, *model.direction(*pair)[2:])
    except NmtkitError as error:
        if model.languages:  # Such a model cannot do without its own tags.
            raise NmtkitError(
                f"{error} Prepare the data under related languages' codes."
            ) from error
    logger.info(f"{'-'.join(pair)} is a new pair for {name}.")
    return _new_direction(pair, data)


def _with_tags(model: Checkpoint, wanted: tuple[str, ...]) -> Checkpoint:
    """The model with these tags added. Each takes a spare embedding row, or a new mean one."""
    tags, config = tuple(dict.fromkeys(model.tags + wanted)), model.config
    source, target = (tokenizer.size + len(tags) for tokenizer in model.tokenizers)
    source, target = max(source, config.source_vocab_size), max(target, config.target_vocab_size)
    rows = dict.fromkeys(["decoder.embedding", "output.weight", "output.bias"], target)
    weights = dict(model.weights)
    for name, size in (rows | {"encoder.embedding": source}).items():
        if (values := weights.get(name)) is not None and size > len(values):
            weights[name] = np.concatenate([values, [values.mean(axis=0)] * (size - len(values))])
    config = replace(config, source_vocab_size=source, target_vocab_size=target)
    return replace(model, config=config, weights=weights, tags=tags)
