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
