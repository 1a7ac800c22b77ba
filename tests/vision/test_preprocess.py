"""`preprocess --images`."""

import shutil
import sys

import pytest

from nmtkit.data.manifest import DataFolder


@pytest.fixture
def run(nmtkit, network, tmp_path):
    def preprocess(prefix, *flags, source=("--image-network", network), **options):
        source = () if "--image-network" in flags else source
        where = "--trainpref", prefix, "--destdir", tmp_path / "data", "--threads=1"
        return nmtkit("preprocess", "--images", "-t", "en", *where, *source, *flags, **options)

    return preprocess


def lines_of(path):
    return path.read_text().splitlines()


def grids_of(folder, split="train"):
    data = DataFolder.open(folder)
    return data.pictures.grids(data.corpora[0].splits[split].pictures.values)


def test_a_picture_is_stored_once_and_held_out_with_all_its_captions(run, album, write, tmp_path):
    paths = lines_of(album / "train.images")[:20]
    copies = [shutil.copy(path, tmp_path) for path in paths]
    write(tmp_path / "a.images", paths * 2 + copies)
    write(tmp_path / "a.en", [f"caption number {number}" for number in range(60)])
    run(tmp_path / "a", "--holdout=6")
    data = DataFolder.open(tmp_path / "data")
    train, valid = (split.pictures.values for split in data.corpora[0].splits.values())
    assert (data.pictures.count, len(train), len(valid)) == (20, 54, 6)
    assert not set(train) & set(valid)


def test_pictures_stay_with_their_lines_when_pairs_are_dropped(run, album, caption_data, tmp_path):
    rows = zip(lines_of(album / "train.images"), lines_of(album / "train.en"), strict=True)
    table = [
        f"{path}\t{caption if number % 2 else ''}" for number, (path, caption) in enumerate(rows)
    ]
    (tmp_path / "a.tsv").write_text("\r\n".join(["images\ten", "", *table]), encoding="utf-8-sig")
    run(tmp_path / "a.tsv", "--holdout=0")
    assert (grids_of(tmp_path / "data") == grids_of(caption_data)[1::2]).all()


def test_features_are_reused_without_the_network(run, album, caption_data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "transformers", None)
        assert ".[images]" in run(album / "test", fails=True).stderr
        run(album / "test", "--holdout=0", source=("--reuse-images", caption_data))
    assert (grids_of(tmp_path / "data") == grids_of(caption_data, "test")).all()

    # The rest is computed, even as the folder that lends its features is replaced.
    splits = f"--validpref={album / 'valid'}", f"--testpref={album / 'test'}"
    run(album / "train", *splits, source=("--reuse-images", tmp_path / "data"))
    assert (
        DataFolder.open(tmp_path / "data").fingerprint == DataFolder.open(caption_data).fingerprint
    )
    assert (grids_of(tmp_path / "data") == grids_of(caption_data)).all()


def test_a_path_means_the_same_in_any_locale(nmtkit_process, album, caption_data, write, tmp_path):
    write(tmp_path / "a.tsv", ["café.png\ta square"])
    shutil.copy(lines_of(album / "test.images")[0], tmp_path / "café.png")
    flags = "--images", "-t", "en", "--trainpref=a", "--reuse-images", caption_data
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    nmtkit_process("preprocess", *flags, env=ascii_only, cwd=tmp_path)
    assert (grids_of(tmp_path / "data-bin") == grids_of(caption_data, "test")[0]).all()


def test_the_fingerprint_follows_the_pictures_that_training_reads(
    run, album, square, write, tmp_path
):
    def fingerprint(colour, *flags):
        square(colour, (0, 0)).save(tmp_path / "a.png")
        run(tmp_path / "a", *flags)
        return DataFolder.open(tmp_path / "data").fingerprint

    write(tmp_path / "a.tsv", [f"{tmp_path / 'a.png'}\ta square"])
    assert (
        fingerprint("red")
        == fingerprint("red", f"--testpref={album / 'test'}")
        != fingerprint("blue")
    )


@pytest.mark.parametrize(
    ("path", "cause"), [("gone.jpg", ": 'gone.jpg' is not"), ("", " names no")]
)
def test_a_missing_picture_is_named_and_nothing_is_written(
    run, album, write, tmp_path, path, cause
):
    write(tmp_path / "a.images", [lines_of(album / "test.images")[0], path])
    write(tmp_path / "a.en", ["one", "two"])
    assert f"a.images, line 2{cause}" in run(tmp_path / "a", fails=True).stderr
    assert not (tmp_path / "data").exists()


def test_what_does_not_go_with_pictures_is_refused(
    run, nmtkit, album, data_folder, caption_data, other_network
):
    for flags, message in [
        (["--context=1"], "neither --pairs nor --context"),
        (["--pairs=en-de"], "neither --pairs nor --context"),
        (["--reuse-images", data_folder], "holds no pictures"),
        (
            ["--reuse-images", caption_data, "--image-network", other_network],
            "not have the weights",
        ),
        (["--image-network", album / "gone"], "no image network at"),
    ]:
        assert message in run(album / "test", *flags, fails=True).stderr
    refusal = nmtkit(
        "train", data_folder, "--arch=show-tell", "--save-dir", album / "run", fails=True
    )
    assert "preprocess --images" in refusal.stderr
