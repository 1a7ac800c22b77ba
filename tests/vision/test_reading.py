"""Photos as people have them, and files that are none."""

import unicodedata

import numpy as np
import pytest
from PIL import ExifTags, Image

from nmtkit.config.runtime import DeviceConfig
from nmtkit.errors import NmtkitError
from nmtkit.vision.files import PictureFile
from nmtkit.vision.network import ImageNetwork

CPU = DeviceConfig(device="cpu", threads=2)


def seen(path):
    return np.asarray(PictureFile(str(path), "list, line 7").resized((24, 16)), float)


def rotated(picture, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


def white_as_transparent(picture, path):
    clear = picture.convert("L").point(lambda level: 255 * (level < 255))
    hidden = Image.composite(picture, Image.new("RGB", picture.size), clear)
    hidden.putalpha(clear)
    hidden.save(path)


SAVERS = {
    "rotated.jpg": rotated,
    "rotated.png": rotated,
    "rotated.tiff": rotated,
    "cmyk.jpg": lambda picture, path: picture.convert("CMYK").save(path),
    "grey.jpg": lambda picture, path: picture.convert("L").save(path),
    "large.jpg": lambda picture, path: picture.resize((960, 640), 0).save(path),
    "alpha.png": white_as_transparent,
    "alpha.webp": white_as_transparent,
    "palette.gif": lambda picture, path: picture.save(path),
    "misnamed.jpg": lambda picture, path: picture.save(path, "PNG"),
    "16 bits.png": lambda picture, path: Image.fromarray(
        np.asarray(picture.convert("L"), np.uint16) * 257
    ).save(path),
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_way_to_save_a_picture_reads_alike(name, square, tmp_path):
    picture = square("grey", (1, 0), shade=255)
    picture.save(tmp_path / "plain.png")
    SAVERS[name](picture, tmp_path / name)
    assert np.abs(seen(tmp_path / name) - seen(tmp_path / "plain.png")).mean() < 2


@pytest.mark.parametrize("forms", [("NFC", "NFD"), ("NFD", "NFC")])
def test_an_accent_may_be_stored_and_typed_in_either_form(forms, square, tmp_path):
    stored, typed = (tmp_path / unicodedata.normalize(form, "café.png") for form in forms)
    square("red", (0, 0)).save(stored)
    assert (seen(typed) == seen(stored)).all()


def cut_short(path):
    Image.effect_noise((200, 200), 50).save(path)
    path.write_bytes(path.read_bytes()[:4000])


def huge(path):
    """Only its header says so."""
    Image.new("1", (1, 1)).save(path, "BMP")
    header = path.read_bytes()
    path.write_bytes(header[:18] + (12_000).to_bytes(4, "little") * 2 + header[26:])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "is not a file"),
        (lambda path: path.mkdir(), "is not a file"),
        (lambda path: path.touch(), "is not a picture"),
        (lambda path: path.write_text("<html>Not found</html>"), "is not a picture"),
        (cut_short, "cut short"),
        (huge, "over 120 megapixels"),
    ],
)
@pytest.mark.filterwarnings("ignore:Image size")
def test_a_bad_file_is_named_with_its_line(make, cause, tmp_path):
    make(tmp_path / "bad.jpg")
    with pytest.raises(NmtkitError, match=rf"list, line 7: .*bad\.jpg.*{cause}"):
        seen(tmp_path / "bad.jpg")


def test_a_convolutional_network_gives_transformers_own_grid(album, tmp_path):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    model = transformers.ResNetForImageClassification(config).eval()
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 48})
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    pictures = [PictureFile(str(path), "") for path in sorted(album.glob("*.png"))[::20]]
    network = ImageNetwork(str(tmp_path), CPU)
    grids = network.grids(pictures)

    assert network.record[2:] == (4, 6, 32)
    pixels = processor([Image.open(each.path) for each in pictures], return_tensors="pt")
    roots = model.resnet(**pixels).last_hidden_state.detach().sqrt().flatten(2).mT.numpy()
    wanted = 8 * roots / np.sqrt(np.square(roots).mean(axis=(1, 2), keepdims=True))
    assert np.abs(grids - wanted).mean() < 0.3
    assert (network.grids(pictures[2:3]) == grids[2]).all()


def test_a_model_of_text_is_no_image_network(tmp_path, network):
    import transformers

    shape = {"hidden_size": 8, "num_attention_heads": 1, "num_hidden_layers": 0, "vocab_size": 9}
    transformers.BertModel(transformers.BertConfig(**shape)).save_pretrained(tmp_path)
    with pytest.raises(NmtkitError, match=r"lacks preprocessor_config\.json"):
        ImageNetwork(str(tmp_path), CPU)
    (tmp_path / "preprocessor_config.json").symlink_to(network / "preprocessor_config.json")
    with pytest.raises(NmtkitError, match="does not work as an image network"):
        ImageNetwork(str(tmp_path), CPU)
