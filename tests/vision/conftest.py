"""Drawn pictures of one coloured square, a tiny image network, and models trained on them."""

from itertools import product

import pytest
from PIL import Image

COLOURS = {"red": "rot", "green": "grün", "blue": "blau"}
CORNERS = list(product((0, 1), (0, 1)))


def square(colour, corner, shade=128):
    """Wider than high, so that rows and columns cannot be confused."""
    picture, (column, row) = Image.new("RGB", (48, 32), (shade,) * 3), corner
    picture.paste(colour, (24 * column, 16 * row, 24 * column + 24, 16 * row + 16))
    return picture


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def save_network(folder, seed=0):
    """Each cell of its 2 x 2 grid sees only its own quarter of a picture."""
    import torch
    import transformers

    torch.manual_seed(seed)
    shape = {"hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 0}
    config = transformers.ViTConfig(image_size=16, patch_size=8, **shape)
    transformers.ViTModel(config).save_pretrained(folder)
    transformers.ViTImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session", name="write")
def write_fixture():
    return write


@pytest.fixture(scope="session", name="square")
def square_fixture():
    return square


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    return save_network(tmp_path_factory.mktemp("network"))


@pytest.fixture(scope="session")
def other_network(tmp_path_factory):
    return save_network(tmp_path_factory.mktemp("network"), seed=1)


@pytest.fixture(scope="session")
def album(tmp_path_factory):
    """train, valid and test as .images, .en (captions), .xx (which names no colour) and .de."""
    folder = tmp_path_factory.mktemp("my photos")
    for split, shades in {"train": range(118, 138, 2), "valid": [125], "test": [129]}.items():
        rows = []
        for shade, colour, corner in product(shades, COLOURS, CORNERS):
            square(colour, corner, shade).save(path := folder / f"{colour} {corner} {shade}.png")
            rows.append((path, f"{colour} square", "a thing", f"es ist {COLOURS[colour]}"))
        for suffix, column in zip(
            ("images", "en", "xx", "de"), zip(*rows, strict=True), strict=True
        ):
            write(folder / f"{split}.{suffix}", column)
    return folder


@pytest.fixture(scope="session")
def prepare(nmtkit, album, network, tmp_path_factory):
    def run(*flags):
        folder = tmp_path_factory.mktemp("data") / "data-bin"
        splits = [f"--{split}pref={album / split}" for split in ("train", "valid", "test")]
        nmtkit(
            "preprocess",
            "--images",
            *splits,
            "--image-network",
            network,
            "--destdir",
            folder,
            "--threads=1",
            *flags,
        )
        return folder

    return run


@pytest.fixture(scope="session")
def fit(nmtkit, tmp_path_factory):
    def run(data, *flags):
        folder = tmp_path_factory.mktemp("run")
        budget = "--max-update=100", "--max-tokens=96", "--threads=1", "--agreement=0"
        nmtkit("train", data, "--save-dir", folder, "--width=64", *budget, *flags)
        return folder

    return run


@pytest.fixture(scope="session")
def caption_data(prepare):
    return prepare("-t", "en")


@pytest.fixture(scope="session")
def captioner(fit, caption_data):
    return fit(caption_data, "--embedding-width=64")


@pytest.fixture(scope="session")
def multimodal_data(prepare):
    return prepare("-s", "xx", "-t", "de")


@pytest.fixture(scope="session")
def multimodal(fit, multimodal_data):
    return fit(multimodal_data, "--encoder-layers=1", "--decoder-layers=1")
