"""Write Flickr8k's captions and Multi30k's translations as files for `preprocess --images`.

Both corpora are split by Flickr8k's standard lists of photos.
"""

import argparse
import csv
import hashlib
import random
from collections import defaultdict
from pathlib import Path

SPLITS = "train", "dev", "test"
MULTI30K_PARTS = "train", "val", "test_2016_flickr"


def lines_of(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines()


def write(prefix: Path, suffixes: list[str], rows: list[tuple]) -> None:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    for suffix, column in zip(suffixes, zip(*rows, strict=True), strict=True):
        text = "".join(f"{line}\n" for line in column)
        Path(f"{prefix}.{suffix}").write_text(text, encoding="utf-8")
    print(f"{prefix}: {len(rows):,} lines")


def read_captions(path: Path) -> dict[str, list[str]]:
    """Lowercased and without punctuation, as the papers score them. They come tokenized."""
    captions = defaultdict(list)
    for row in csv.DictReader(lines_of(path)):
        words = [word for word in row["caption"].lower().split() if any(map(str.isalnum, word))]
        captions[row["image"]].append(" ".join(words))
    return captions


def read_splits(lists: Path, photos: Path, known: set[str]) -> dict[str, list[Path]]:
    """This copy of the test list has one name too many, which is no photo of the corpus."""
    splits = {
        split: [
            photos / name
            for name in lines_of(lists / f"Flickr_8k.{split}Images.txt")
            if name in known
        ]
        for split in SPLITS
    }
    train, dev, test = (
        {hashlib.sha256(photo.read_bytes()).digest() for photo in splits[split]} for split in SPLITS
    )
    if [len(splits[split]) for split in SPLITS] != [6000, 1000, 1000] or train & (dev | test):
        raise SystemExit(f"{lists} does not hold the standard, disjoint splits of {photos}.")
    return splits


def write_captions(
    out: Path, splits: dict[str, list[Path]], captions: dict[str, list[str]]
) -> None:
    """Training and validation have a line for each caption, and the test one for each photo."""
    for split in "train", "dev":
        rows = [(photo, caption) for photo in splits[split] for caption in captions[photo.name]]
        write(out / split, ["images", "en"], rows)
    rows = [(photo, *captions[photo.name]) for photo in splits["test"]]
    write(out / "test", ["images", "en", "2.en", "3.en", "4.en", "5.en"], rows)


def write_translations(out: Path, splits: dict[str, list[Path]], multi30k: Path) -> None:
    """A photo's name starts with its number on Flickr, which is all of its name in Multi30k."""
    pairs = {}
    for part in MULTI30K_PARTS:
        names = lines_of(multi30k / f"image_splits/{part}.txt")
        sides = (lines_of(multi30k / f"tok/{part}.lc.norm.tok.{side}") for side in ("en", "de"))
        pairs |= {Path(name).stem: pair for name, *pair in zip(names, *sides, strict=True)}
    for split, photos in splits.items():
        numbers = {photo.name.partition("_")[0]: photo for photo in photos}
        rows = [(photo, *pairs[number]) for number, photo in numbers.items() if number in pairs]
        write(out / split, ["images", "en", "de"], rows)
        # Each line takes the next one's photo, so none keeps its own.
        random.Random(1).shuffle(order := list(range(len(rows))))
        others = dict(zip(order, order[1:] + order[:1], strict=True))
        wrong = [(rows[others[line]][0], *row[1:]) for line, row in enumerate(rows)]
        write(out / "shuffled" / split, ["images", "en", "de"], wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "photos", "captions", "lists", "multi30k", "out":
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    captions = read_captions(given.captions)
    splits = read_splits(given.lists, given.photos, set(captions))
    write_captions(given.out / "flickr8k", splits, captions)
    write_translations(given.out / "multi30k", splits, given.multi30k)


if __name__ == "__main__":
    main()
