"""`align-viz` on photos."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def draw(nmtkit, captioner, square, write, tmp_path):
    """A square at the top right, under a name and with a caption that must stay text."""
    square("red", (1, 0)).save(photo := tmp_path / "<b>.png")
    source = write(tmp_path / "list", ["", photo])
    target = write(tmp_path / "captions", ["", "red <script>alert(1)</script> $x$"])

    def run(name, given=True):
        flags = ["--target", target] * given
        nmtkit("align-viz", "-m", captioner, "-i", source, *flags, "-o", tmp_path / name)
        return tmp_path / name

    return run


def test_the_word_for_a_colour_looks_at_its_square(draw):
    page = draw("own.html", given=False).read_text()
    assert re.findall("<bdi>(.*?)</bdi>", page) == ["red", "square"]
    veil = base64.b64decode(re.findall(r'data:image/png;base64,([^"]+)', page)[0])
    opacity = np.asarray(Image.open(io.BytesIO(veil)))[..., 3]
    assert np.argwhere(opacity == 0).tolist() == [[0, 1]]


def test_the_page_shows_the_whole_photo_and_keeps_text_as_text(draw, open_page):
    page = open_page(draw("page.html"))
    assert "<b>.png" in page.inner_text("section")
    assert page.inner_text(".target") == "red <script>alert(1)</script> $x$"
    shot = np.asarray(Image.open(io.BytesIO(page.locator("div.photo").screenshot())).convert("RGB"))
    height, width, _ = shot.shape
    assert width / height == pytest.approx(1.5, abs=0.05)
    assert shot[height // 4, 3 * width // 4] == pytest.approx([255, 0, 0], abs=10)


def test_a_picture_has_a_tile_for_each_word(draw):
    assert draw("own.svg", given=False).read_text().count("<image") == 3
    assert Image.open(draw("given.png")).width > 1000


@pytest.mark.parametrize("size", [(3000, 2), (2, 3000)])
def test_a_thin_strip_is_drawn(size, draw, tmp_path):
    Image.new("RGB", size).save(tmp_path / "<b>.png")
    shape = re.search(r"--shape: (\d+) / (\d+)", draw("page.html").read_text())
    assert sorted(map(int, shape.groups())) == [80, 320]
    assert draw("own.svg").read_text().count("<image") > 1


def test_a_drawing_replaces_an_earlier_one(draw):
    assert draw("same.png", given=False).read_bytes() != draw("same.png").read_bytes()


def test_a_translation_looks_at_the_grid_too(nmtkit, fit, multimodal_data, album):
    model = fit(multimodal_data, "--no-pool-picture", "--encoder-layers=1", "--decoder-layers=1")
    given = "-i", album / "test.xx", "--images", album / "test.images", "--lines=12"
    page = nmtkit("align-viz", "-m", model, *given, "--format=html", "--layer=1", "--head=2").stdout
    assert re.findall("<bdi>(.*?)</bdi>", page) == ["es", "ist", "blau"]
    assert "a thing" in page
