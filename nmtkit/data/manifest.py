"""A data folder: `manifest.json`, the tokenizers, and the streams of each corpus."""

import hashlib
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from nmtkit.checksums import damaged, file_checksum, json_checksum, verify
from nmtkit.config.preparation import IMAGES
from nmtkit.data.shards import REMEDY, NumberStream, PictureStore, Shard
from nmtkit.errors import NmtkitError, counted, refuse_newer_format
from nmtkit.files import staged
from nmtkit.text.lines import read_lines
from nmtkit.text.tokenizer import Tokenizers

FORMAT = "nmtkit-data"
FORMAT_VERSION = 3
MANIFEST_FILE = "manifest.json"
TRAINED_ON = ("train", "valid")  # The splits that decide what a run ends with.

Entry = dict[str, Any]  # The manifest, or a part of it.


class Split:
    """Train, valid or test: named streams whose Nth entries belong together."""

    def __init__(self, folder: Path, description: Entry, name: str = "") -> None:
        self.name = name  # Of the files that a validation or test set was made from, if known.
        streams = description["streams"]
        self.streams = {name: Shard(folder, streams[name]) for name in Tokenizers._fields}
        documents = streams.get("documents")
        # A document number for each sentence.
        self.documents = NumberStream(folder, documents) if documents else None
        self.context: int = documents["context"] if documents else 0
        self.pictures = NumberStream(folder, streams["pictures"]) if "pictures" in streams else None
        self.source, self.target = self.streams.values()
        self.text_paths: dict[str, Path] = {
            name: folder / stream["files"]["text"]
            for name, stream in streams.items()
            if "text" in stream["files"]
        }

    def __len__(self) -> int:
        return len(self.target)

    def text(self, stream: str) -> Iterator[str]:
        """The original lines of a stream, which are kept for validation and test splits."""
        return read_lines(self.text_paths[stream])


@dataclass(frozen=True)
class Corpus:
    source_lang: str
    target_lang: str
    weight: float  # How often each of its pairs is drawn, against those of the other corpora.
    # Has "train". A pair's first corpus may have "valid", "valid1", ..., "test", "test1", ...
    splits: dict[str, Split]
    name: str = ""  # Of the files that it was made from, if there are several corpora.

    @property
    def languages(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    @property
    def validation_sets(self) -> dict[str, Split]:
        """The validation splits in the order given. "valid" chooses the best checkpoint."""
        return {name: split for name, split in self.splits.items() if name.startswith("valid")}


@dataclass(frozen=True)
class DataFolder:
    path: Path
    tokenizers: Tokenizers
    corpora: tuple[Corpus, ...]
    fingerprint: str  # Of `TRAINED_ON`, so a further validation or test set leaves it as it is.
    pictures: PictureStore | None = None

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The distinct language pairs, in order."""
        return list(dict.fromkeys(corpus.languages for corpus in self.corpora))

    @property
    def context(self) -> int:
        """How many earlier sentences a model of this data reads."""
        return self.corpora[0].splits["train"].context

    @property
    def captions(self) -> bool:
        """Whether the sources are pictures alone."""
        return bool(self.pictures) and self.corpora[0].source_lang == IMAGES

    @classmethod
    def open(cls, path: Path, splits: Collection[str] | None = None) -> Self:
        """Open a folder and verify its checksums: those of `splits` only, if that is given."""
        try:
            if not (manifest := _read_manifest(path)):
                state = "is not a data folder" if path.exists() else "does not exist"
                raise NmtkitError(f"{path} {state}. Make a data folder with `nmtkit preprocess`.")
            if "unfinished" in manifest:
                raise ValueError("it was being replaced")
            data = cls(
                path,
                Tokenizers.load(path, manifest["tokenizers"]),
                tuple(_open_corpus(path, corpus) for corpus in manifest["corpora"]),
                _fingerprint(manifest),
                PictureStore(path, manifest["pictures"]) if manifest.get("pictures") else None,
            )
            for name, expected in _files(manifest, splits).items():
                if expected is not None:
                    verify(path / name, expected, REMEDY)
            return data
        except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
            raise NmtkitError(f"{path} is not a whole data folder ({error}). {REMEDY}") from error


def describe_split(split: dict[str, int]) -> str:
    text = ", {source_tokens:,} source and {target_tokens:,} target tokens"
    if split.get("source_unknown") or split.get("target_unknown"):
        text += " ({source_unknown:,} and {target_unknown:,} unknown)"
    return counted(split["pairs"], "pair") + text.format_map(split)


def write_manifest(
    folder: Path, tokenizers: Tokenizers, corpora: list[Entry], pictures: Entry | None
) -> None:
    """Complete a folder that holds the streams of `corpora`."""
    entries = {"tokenizers": tokenizers.save(folder), "corpora": corpora, "pictures": pictures}
    names = sorted(_files(entries))
    _write(folder, **entries, checksums={name: file_checksum(folder / name) for name in names})


def mark_unfinished(folder: Path, files: set[str]) -> None:
    """Write a manifest that readers refuse, and that lists the files being replaced."""
    _write(folder, unfinished=sorted(files))


def owned_files(folder: Path) -> set[str]:
    """The names of the files that make up the data folder, if it is one."""
    if not (manifest := _read_manifest(folder)):
        return set()
    if "unfinished" in manifest:
        return set(manifest["unfinished"])
    return {MANIFEST_FILE, *_files(manifest)}


def _files(manifest: Entry, splits: Collection[str] | None = None) -> dict[str, int | None]:
    """Each file that these splits need, and its checksum. Older folders have only a few."""
    owners = [*manifest["tokenizers"].values(), *filter(None, [manifest.get("pictures")])]
    for corpus in manifest["corpora"]:
        for name, split in corpus["splits"].items():
            if splits is None or name in splits:
                owners += split["streams"].values()
    checksums = manifest.get("checksums", {})
    return {
        name: checksums.get(name, owner.get("crc32") if kind in ("ids", "numbers") else None)
        for owner in owners
        for kind, name in owner["files"].items()
    }


def _checksum_of(manifest: Entry) -> int:
    return json_checksum({key: value for key, value in manifest.items() if key != "crc32"})


def _read_manifest(folder: Path) -> Entry | None:
    path = folder / MANIFEST_FILE
    remedy = "Copy the data folder again, or delete it and run `nmtkit preprocess` again."
    try:
        manifest = json.loads(content := path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        if f'"{FORMAT}"'.encode() in content:
            raise damaged(path, remedy) from error
        return None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        return None
    refuse_newer_format(folder, "data", manifest.get("format_version", 0), FORMAT_VERSION)
    if "crc32" in manifest and manifest["crc32"] != _checksum_of(manifest):
        raise damaged(path, remedy)
    return manifest


def _write(folder: Path, **entries: Any) -> None:
    manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, **entries}
    manifest["crc32"] = _checksum_of(manifest)
    with staged(folder / MANIFEST_FILE) as partial:
        partial.write_text(json.dumps(manifest, indent=2) + "\n")


def _open_corpus(folder: Path, description: Entry) -> Corpus:
    names, splits = description.get("split_names", {}), description["splits"]
    return Corpus(
        description["source_lang"],
        description["target_lang"],
        description["weight"],
        {key: Split(folder, split, names.get(key, "")) for key, split in splits.items()},
        description.get("name", ""),
    )


def _fingerprint(manifest: Entry) -> str:
    corpora = [
        {key: corpus[key] for key in ("source_lang", "target_lang", "weight")}
        | {"splits": [corpus["splits"].get(name) for name in TRAINED_ON]}
        for corpus in manifest["corpora"]
    ]
    if pictures := manifest.get("pictures"):
        corpora.append(
            {"pictures": [pictures["training_digest"], pictures["network"]["fingerprint"]]}
        )
    described = json.dumps([manifest["tokenizers"], corpora], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:16]
