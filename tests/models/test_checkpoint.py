import json
import shutil

import numpy as np
import pytest

from nmtkit.errors import NmtkitError
from nmtkit.models.checkpoint import Checkpoint


def test_it_loads_as_it_was_saved(any_checkpoint, tmp_path):
    any_checkpoint.save(tmp_path / "model")
    loaded = Checkpoint.load(tmp_path / "model")
    assert (loaded.config, loaded.directions) == (any_checkpoint.config, any_checkpoint.directions)
    np.testing.assert_equal(loaded.weights, any_checkpoint.weights)


def rewrite(**entries):
    def damage(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"crc32": {}} | entries))

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (rewrite(format_version=99), "checkpoint format 99"),
        (rewrite(model={"colour": 1}), "Unknown settings: colour"),
        (rewrite(start_id=10**6), "not a whole checkpoint"),
        (lambda folder: (folder / "model.safetensors").write_text("x"), "safetensors is damaged"),
        (lambda folder: (folder / "tokenizer.model").unlink(), "not a whole checkpoint"),
    ],
)
def test_a_damaged_one_is_refused_by_name(nmtkit, untrained_model, tmp_path, damage, message):
    damage(folder := shutil.copytree(untrained_model, tmp_path / "model"))
    assert message in nmtkit("translate", "-m", folder, stdin="Hello\n", fails=True).stderr


@pytest.mark.parametrize("weights", ["float32", "int8"])
def test_a_flipped_bit_is_noticed_in_every_file(make_checkpoint, tmp_path, weights):
    make_checkpoint().save(folder := tmp_path / "model", weights)
    for path in folder.iterdir():
        whole = path.read_bytes()
        # The header of the weights, and then bytes all over each file.
        for place in {*range(8), *range(0, len(whole), len(whole) // 60)}:
            flipped = bytearray(whole)
            flipped[place] ^= 1 << place % 8
            path.write_bytes(flipped)
            if place - whole.find(b'"crc32"') in range(1, 6) and path.name == "config.json":
                continue  # Without that key it is a whole checkpoint of an earlier nmtkit.
            with pytest.raises(NmtkitError, match=r"damaged|not a whole|checkpoint format"):
                Checkpoint.load(folder)
        path.write_bytes(whole)


def test_settings_may_be_laid_out_anew_but_not_changed_unnoticed(untrained_model, tmp_path):
    path = shutil.copytree(untrained_model, tmp_path / "model") / "config.json"
    text = json.dumps(json.loads(path.read_text()), sort_keys=True, indent=1)
    path.write_text(text, newline="\r\n")
    assert Checkpoint.load(path.parent).max_source_length == 128
    path.write_text(text.replace('"max_source_length": 128', '"max_source_length": 129'))
    with pytest.raises(NmtkitError, match=r"config.json is damaged.*delete its key crc32"):
        Checkpoint.load(path.parent)
