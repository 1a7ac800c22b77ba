import json
import shutil

import pytest

from nmtkit.data.manifest import DataFolder, owned_files
from nmtkit.errors import NmtkitError


@pytest.fixture
def folder(data_folder, tmp_path):
    return shutil.copytree(data_folder, tmp_path / "copy")


def test_the_manifest_lists_every_file(folder):
    assert owned_files(folder) == {path.name for path in folder.iterdir()}


def test_a_newer_format_is_refused_by_name(folder):
    manifest = folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format_version": ', '"format_version": 9'))
    with pytest.raises(NmtkitError, match="data format 9"):
        DataFolder.open(folder)


def test_a_cut_or_missing_shard_is_named(folder):
    shard = folder / "train.en-de.target.ids"
    shard.write_bytes(shard.read_bytes()[:-2])
    with pytest.raises(NmtkitError, match=f"{shard.name} has"):
        DataFolder.open(folder)
    shard.unlink()
    with pytest.raises(NmtkitError, match=f"not a whole data folder.*{shard.name}"):
        DataFolder.open(folder)


def test_another_folder_is_refused(tmp_path):
    with pytest.raises(NmtkitError, match="is not a data folder"):
        DataFolder.open(tmp_path)


def flip_a_bit(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


def test_a_flipped_bit_in_any_file_is_noticed(folder):
    for path in folder.iterdir():
        flip_a_bit(path, middle := path.stat().st_size // 2)
        with pytest.raises(NmtkitError, match=path.name):
            DataFolder.open(folder)
        flip_a_bit(path, middle)
    DataFolder.open(folder)


def test_no_flipped_bit_in_the_manifest_changes_what_is_read(folder):
    manifest = folder / "manifest.json"
    key = manifest.read_text().rindex("crc32")
    for place in range(0, key, 7):
        flip_a_bit(manifest, place)
        with pytest.raises(NmtkitError):
            DataFolder.open(folder)
        flip_a_bit(manifest, place)


def test_an_older_folder_is_checked_as_far_as_it_can_be(folder):
    manifest, fingerprint = folder / "manifest.json", DataFolder.open(folder).fingerprint
    entries = json.loads(manifest.read_text())
    del entries["checksums"], entries["crc32"]
    manifest.write_text(json.dumps(entries))
    assert DataFolder.open(folder).fingerprint == fingerprint
    flip_a_bit(folder / "train.en-de.source.ids", 0)
    with pytest.raises(NmtkitError, match=r"source\.ids is damaged"):
        DataFolder.open(folder)


def test_each_command_verifies_what_it_reads(nmtkit, folder, untrained_model, tmp_path):
    flip_a_bit(folder / "train.en-de.target.offsets", 12)
    said = nmtkit("train", folder, "--save-dir", tmp_path / "run", fails=True).stderr
    assert "train.en-de.target.offsets is damaged" in said
    translate = "translate", folder, "-m", untrained_model, "--max-len-b=1", "--beam=1"
    assert len(nmtkit(*translate).lines) == 40
    flip_a_bit(folder / "test.en-de.source.txt", 0)
    assert "test.en-de.source.txt is damaged" in nmtkit(*translate, fails=True).stderr
