"""How `info` describes a model or a data folder, and how `export` reports its result."""

import json
import logging
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nmtkit.config.preparation import IMAGES
from nmtkit.data.batches import training_shares
from nmtkit.data.manifest import MANIFEST_FILE, DataFolder, Split, describe_split
from nmtkit.errors import counted
from nmtkit.models.checkpoint import CONFIG_FILE
from nmtkit.models.loading import RECORD_FILE, find_model, load_model
from nmtkit.terminal import clock, sanitize
from nmtkit.text.languages import Direction, describe_directions, describe_languages
from nmtkit.text.tokenizer import Tokenizers
from nmtkit.train.run_folder import RunRecord
from nmtkit.train.settings import BUDGET, RECIPE, describe_change, format_value, label_of

logger = logging.getLogger(__name__)

Description = dict[str, Any]
Rows = Iterator[tuple[str, str]]


def describe(name: str) -> Description:
    is_data = Path(name, MANIFEST_FILE).is_file()
    return _data(DataFolder.open(Path(name))) if is_data else _model(find_model(name))


def _model(folder: Path) -> Description:
    model, stored = load_model(folder), json.loads((folder / CONFIG_FILE).read_bytes())
    return {
        "kind": "model",
        "path": str(folder),
        "bytes": _size(folder),
        "family": model.config.family,
        "weights": stored.get("weights", "float32") if "family" in stored else "transformers",
        "parameters": sum(values.size for values in model.weights.values()),
        "model": asdict(model.config),
        "directions": [direction._asdict() for direction in model.directions],
        "languages": model.languages,
        "context": model.context,
        "image_network": model.image_network and model.image_network._asdict(),
        "max_source_length": model.max_source_length,
        "tokenizers": _tokenizers(model.tokenizers),
        "training": _training(folder),
    }


def _training(folder: Path) -> Description | None:
    if not (record := RunRecord.read(folder)):
        if (folder / RECORD_FILE).exists():
            logger.info(f"The record of training in {folder} is damaged, and is left out.")
        return None  # The model is whole without it.
    progress, best = record.progress, record.progress.best
    return {
        "updates": progress.updates,
        "epochs": progress.epochs,
        "seconds": progress.seconds,
        "finished": progress.finished,
        "best": best._asdict() if best else None,
        "fine_tuned_from": record.fine_tuned_from,
        "data_fingerprint": record.data_fingerprint,
        "settings": record.settings.values or None,
        "settings_recorded_from": record.settings.recorded_from,
        "changes": record.settings.changes,
        "bleu_signatures": record.settings.bleu_signatures,
    }


def _data(data: DataFolder) -> Description:
    shares = training_shares(data.corpora)
    return {
        "kind": "data",
        "path": str(data.path),
        "bytes": _size(data.path),
        "fingerprint": data.fingerprint,
        "context": data.context,
        "image_network": data.pictures and data.pictures.network._asdict(),
        "pictures": data.pictures.count if data.pictures else 0,
        "tokenizers": _tokenizers(data.tokenizers),
        "corpora": [
            vars(corpus)
            | {"splits": {name: _split(split) for name, split in corpus.splits.items()}}
            | {"share": share}
            for corpus, share in zip(data.corpora, shares, strict=True)
        ],
    }


def _split(split: Split) -> Description:
    tokens = {f"{name}_tokens": stream.tokens for name, stream in split.streams.items()}
    return {"pairs": len(split)} | tokens


def _tokenizers(tokenizers: Tokenizers) -> Description:
    return {
        side: {
            "pieces": tokenizer.size,
            "moses": bool(tokenizer.moses),
            "fingerprint": tokenizer.fingerprint,
        }
        for side, tokenizer in tokenizers._asdict().items()
    }


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir() if path.is_file())


def description_lines(found: Description) -> Iterator[str]:
    rows = list(_data_rows(found) if found["kind"] == "data" else _model_rows(found))
    width = max(len(label) for label, _ in rows)
    return (f"{label:{width}}  {sanitize(text)}" for label, text in rows)


def _model_rows(found: Description) -> Rows:
    yield "Model", f"{found['path']} ({_megabytes(found['bytes'])})"
    if found["languages"]:
        yield "Translates", f"between {describe_languages(found['languages'])}"
    else:
        yield "Translates", describe_directions([Direction(**d) for d in found["directions"]])
    yield from _context_rows(found)
    kind = "in transformers' layout" if found["weights"] == "transformers" else found["weights"]
    yield "Weights", f"{found['parameters'] / 1e6:,.2f}M parameters, {kind}"
    yield "Family", found["family"]
    for name, value in found["model"].items():
        if value is not None and value is not False and _applies(name, found["model"]):
            yield f"  {name.replace('_', ' ')}", "yes" if value is True else str(value)
    yield from _tokenizer_rows(found["tokenizers"])
    if not (found["image_network"] and found["directions"][0]["source"] == IMAGES):
        longest = f"{found['max_source_length']:,} tokens; a longer one goes in parts"
        yield "Longest source", longest
    if training := found["training"]:
        yield from _training_rows(training)


def _context_rows(found: Description) -> Rows:
    if found["context"]:
        yield "Context", counted(found["context"], "earlier sentence")
    if network := found["image_network"]:
        grid = "{name}, fingerprint {fingerprint}: {rows} x {columns} cells of {width:,} features"
        yield "Image network", grid.format_map(network)
    if found.get("pictures"):
        yield "Pictures", f"{found['pictures']:,}"


def _applies(name: str, settings: Description) -> bool:
    if name == "picture_cells":
        return settings[name] > 0
    relative = settings.get("positions") == "relative"
    return not name.startswith("sinusoids" if relative else "relative_")


def _training_rows(training: Description) -> Rows:
    spent = "{updates:,} updates, {epochs:.1f} epochs".format_map(training)
    yield "Trained", f"{spent}, {clock(training['seconds'])}"
    if training["fine_tuned_from"]:
        yield "Started from", training["fine_tuned_from"]
    if best := training["best"]:
        yield (
            "Validation",
            "BLEU {bleu:.1f}, loss {loss:.3f}, at update {update:,}".format_map(best),
        )
    for name, signature in training["bleu_signatures"].items():
        yield f"  {name}", signature
    if training["settings"]:
        yield from _settings_rows(training)
    yield "Data fingerprint", training["data_fingerprint"]


def _settings_rows(training: Description) -> Rows:
    values, since = training["settings"], training["settings_recorded_from"]
    ranks = f", {values['ranks']} ranks" * (values["ranks"] > 1)
    known = f"; not recorded before update {since:,}" * (since > 0)
    yield "Settings", f"nmtkit {values['version']} on {values['device']}{ranks}{known}"
    for name in *(each for each in BUDGET if values[each]), *RECIPE:
        yield f"  {label_of(name)}", format_value(name, values[name])
    for change in training["changes"]:
        yield "Changed", f"{describe_change(change)}, after update {change['update']:,}"
    yield "Data", values["data"]


def _data_rows(found: Description) -> Rows:
    yield "Data folder", f"{found['path']} ({_megabytes(found['bytes'])})"
    yield "Fingerprint", found["fingerprint"]
    yield from _context_rows(found)
    yield from _tokenizer_rows(found["tokenizers"])
    for corpus in found["corpora"]:
        mixed = ", weight {weight:g}, {share:.1%} of training" * (len(found["corpora"]) > 1)
        yield "Corpus", ("{name} {source_lang}-{target_lang}" + mixed).format_map(corpus)
        for name, split in corpus["splits"].items():
            yield f"  {name}", describe_split(split)


def _tokenizer_rows(tokenizers: Description) -> Rows:
    labels = {"Source tokenizer": "source", "Target tokenizer": "target"}
    if tokenizers["source"] == tokenizers["target"]:
        labels = {"Tokenizer": "source"}
    for label, side in labels.items():
        moses = " after Moses steps" * tokenizers[side]["moses"]
        text = f"{{pieces:,}} pieces{moses}, fingerprint {{fingerprint}}"
        yield label, text.format_map(tokenizers[side])


def export_lines(report: Description) -> Iterator[str]:
    share = report["bytes"] / report["float32_bytes"]
    rounded = report["quantization"] == "int8"
    size = _megabytes(report["bytes"]) + f", {share:.0%} of its size in float32" * rounded
    yield f"Wrote {sanitize(report['output'])} ({size})."
    if check := report["check"]:
        yield (
            "{same_lines:,} of {lines:,} translations are the original's; "
            "BLEU against those is {bleu_against_original:.1f}."
        ).format_map(check)
        if "bleu" in check:
            yield "BLEU goes from {original_bleu:.2f} to {bleu:.2f}.".format_map(check)
    elif rounded and report["format"] == "nmtkit":
        yield "Its quality was not checked. --source and -r would compare it with the original."


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
