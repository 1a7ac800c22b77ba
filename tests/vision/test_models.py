"""Captioning and multimodal translation, through the commands."""

import json
import shutil

import pytest

from nmtkit import Translator
from nmtkit.jobs.job import Job

ONE = "--threads=1"


def lines_of(path):
    return path.read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize(
    "flags",
    [
        None,
        ["--arch=show-tell", "--embedding-width=64"],
        ["--arch=transformer-tiny", "--encoder-layers=0", "--decoder-layers=1", "--max-update=250"],
    ],
)
def test_captioners_learn_what_unseen_pictures_show(
    flags, nmtkit, fit, captioner, caption_data, album
):
    model = fit(caption_data, *flags) if flags else captioner
    wanted = lines_of(album / "test.en")
    assert nmtkit("translate", "-m", model, "-i", album / "test.images", ONE).lines == wanted
    assert nmtkit("translate", "-m", model, caption_data, "--precision=fp32", ONE).lines == wanted


def test_the_picture_settles_what_the_sentence_leaves_open(
    nmtkit, multimodal, multimodal_data, album
):
    wanted, paths = lines_of(album / "test.de"), lines_of(album / "test.images")
    given = "-i", album / "test.xx", "--images", album / "test.images"
    assert nmtkit("translate", "-m", multimodal, *given, ONE).lines == wanted
    assert nmtkit("translate", "-m", multimodal, multimodal_data, ONE).lines == wanted
    found = Translator(multimodal).translate(
        ["a thing", "", "a thing"], images=[paths[-1], "", paths[0]]
    )
    assert found == [wanted[-1], "", wanted[0]]
    linked = nmtkit("translate", "-m", multimodal, *given, "--print-alignment", ONE).lines
    assert [line.partition(" |||")[0] for line in linked] == wanted
    assert len(nmtkit("align-viz", "-m", multimodal, *given, "--format=pharaoh", ONE).lines) == 12


def test_one_line_for_each_line_whatever_its_neighbours(nmtkit, captioner, album):
    def scored(text):
        lines = nmtkit("translate", "-m", captioner, "--format=jsonl", ONE, stdin=text).lines
        return [(row["translation"], row["log_prob"]) for row in map(json.loads, lines)]

    first, *_, last = lines_of(album / "test.images")
    together = scored(f"\ufeff{first}\r\n\r\n{last} \r\n{first}")
    assert together == [*scored(first), ("", 0), *scored(last), *scored(first)]
    assert Translator(captioner).translate([album / last]) == ["blue square"]


@pytest.mark.parametrize("kind", ["captioner", "multimodal"])
def test_forced_scores_equal_those_of_the_search(kind, request, nmtkit, album, write, tmp_path):
    model = "-m", request.getfixturevalue(kind), "--precision=fp32", ONE
    source = [album / "test.images"]
    if kind == "multimodal":
        source = [album / "test.xx", "--images", *source]
    nbest = nmtkit("translate", *model, "--nbest=2", "-i", *source).stdout
    rows = [
        line.split(" ||| ")
        for line in nmtkit("score", *model, "--nbest", "--source", *source, stdin=nbest).lines
    ]
    assert len(rows) == 24
    best = write(tmp_path / "best", [row[1] for row in rows[::2]])
    plain = nmtkit("score", *model, "-i", best, "--source", *source).lines
    for row, line in zip(rows[::2], plain, strict=True):
        searched, rescored = map(float, row[2].split()[1::2])
        assert [rescored, float(line.split()[0])] == pytest.approx([searched] * 2, abs=2e-3)


def test_a_resumed_job_notices_a_changed_picture(
    nmtkit, captioner, square, write, tmp_path, monkeypatch
):
    listed = write(tmp_path / "list", [tmp_path / "a.png"])
    command = "translate", "-m", captioner, "-i", listed, "-o", tmp_path / "out", ONE

    def interrupted():
        square("red", (0, 0)).save(tmp_path / "a.png")
        with monkeypatch.context() as patch:
            patch.setattr(Job, "_write", lambda *_: exit(1))
            nmtkit(*command, fails=True)

    interrupted()
    assert "Going on after 1 line" in nmtkit(*command).stderr
    interrupted()
    square("blue", (0, 0)).save(tmp_path / "a.png")
    assert "starting again" in nmtkit(*command).stderr
    assert lines_of(tmp_path / "out") == ["blue square"]


def test_shards_join_to_the_whole(nmtkit, captioner, album, write, tmp_path):
    listed = write(tmp_path / "list", lines_of(album / "test.images") * 25)
    command = "translate", "-m", captioner, "-i", listed, "--num-shards=2", ONE
    first, second = (nmtkit(*command, "--shard-id", number).lines for number in (0, 1))
    assert first
    assert second
    assert first + second == lines_of(album / "test.en") * 25


def test_a_photo_is_neither_a_list_nor_an_output(
    nmtkit, captioner, multimodal, square, write, tmp_path
):
    square("red", (0, 0)).save(photo := tmp_path / "a.png")
    before, text = photo.read_bytes(), write(tmp_path / "text", ["a thing", ""])
    listed = write(tmp_path / "list", [photo, ""])
    for *command, list_flag in [
        ["translate", "-m", captioner, "-i"],
        ["translate", "-m", multimodal, "-i", text, "--images"],
        ["score", "-m", captioner, "-i", text, "--source"],
        ["align-viz", "-m", captioner, "--lines=2", "--format=html", "-i"],
        ["align-viz", "-m", multimodal, "-i", text, "--target", text, "--images"],
    ]:
        assert "a list of pictures" in nmtkit(*command, list_flag, photo, fails=True).stderr
        assert "a new name" in nmtkit(*command, list_flag, listed, "-o", photo, fails=True).stderr
    nmtkit("translate", "-m", captioner, "--report", photo, stdin=str(photo), fails=True)
    assert photo.read_bytes() == before


def test_a_captioner_is_fine_tuned_in_two_sittings(nmtkit, captioner, prepare, album, tmp_path):
    data = prepare("-t", "en", "--bpe", captioner)
    command = "train", data, "--finetune-from-model", captioner, "--save-dir", tmp_path, ONE
    nmtkit(*command, "--max-update=3")
    assert "going on from" in nmtkit(*command, "--max-update=5").stderr
    assert nmtkit("translate", "-m", tmp_path, data, ONE).lines == lines_of(album / "test.en")


def test_a_model_takes_only_its_own_network(
    nmtkit, captioner, network, other_network, album, tmp_path
):
    command = "translate", "-m", captioner, "-i", album / "test.images", ONE, "--image-network"
    assert "does not have the weights" in nmtkit(*command, other_network, fails=True).stderr
    moved = shutil.copytree(network, tmp_path / "moved")
    assert nmtkit(*command, moved).lines == lines_of(album / "test.en")


def test_an_export_keeps_the_network(nmtkit, captioner, network, album, tmp_path):
    nmtkit("export", "-m", captioner, "-o", tmp_path / "small", "--source", album / "test.images")
    assert str(network) in nmtkit("info", tmp_path / "small").stdout
    captions = nmtkit("translate", "-m", tmp_path / "small", "-i", album / "test.images", ONE)
    assert captions.lines == lines_of(album / "test.en")


def test_mistakes_are_named(
    nmtkit, captioner, multimodal, untrained_model, caption_data, album, write, tmp_path
):
    images, short = album / "test.images", write(tmp_path / "short", [])
    for command, message in [
        (["translate", "-m", captioner], "Line 2: 'a thing' is not a file"),
        (["translate", "-m", captioner, "--images", images], "Leave out --images"),
        (["translate", "-m", captioner, "--print-alignment"], "no source text"),
        (["translate", "-m", captioner, "-m", multimodal], "ensemble"),
        (["translate", "-m", multimodal], "Add --images"),
        (["translate", "-m", multimodal, "--images", short], "each line's picture"),
        (["translate", "-m", multimodal, caption_data], "only one is for captions"),
        (["translate", "-m", untrained_model, "--images", images], "reads no pictures"),
        (["score", "-m", multimodal, "--source", images, "-i", images], "Add --images"),
        (
            ["score", "-m", multimodal, "--source", images, "-i", images, "--images", short],
            "one path for each",
        ),
        (["export", "-m", multimodal, "--format=ctranslate2", "-o", tmp_path / "x"], "CTranslate2"),
        (["align-viz", "-m", captioner], "-o FILE.html"),
        (
            [
                "train",
                caption_data,
                "--finetune-from-model",
                multimodal,
                "--save-dir",
                tmp_path / "y",
            ],
            "cannot be fine-tuned",
        ),
    ]:
        assert message in nmtkit(*command, stdin="\na thing\n", fails=True).stderr
