"""Packed weights are derived data: whatever becomes of them, the output stays the same."""

import os
import resource
import shutil
import subprocess

import pytest

from nmtkit.models.checkpoint import WEIGHTS_FILE

TEXT = "The dog sees a red house.\nA child sleeps.\n"
FLAGS = "--format", "jsonl", "--max-len-a", "0", "--max-len-b", "8"  # JSON has the scores.


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NMTKIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/packed"


@pytest.fixture
def translate(nmtkit):
    def run(model, *flags, **env):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in env.items():
                patch.setenv(name, str(value))
            return nmtkit("translate", "-m", model, *FLAGS, "--raw", *flags, stdin=TEXT).stdout

    return run


@pytest.fixture
def model(untrained_model, tmp_path):
    return shutil.copytree(untrained_model, tmp_path / "model")


def packed_files(cache):
    return sorted(cache.glob("*/*.int8"))


def flip(path, place):
    """In place, as a failing disk would."""
    with path.open("r+b") as file:
        file.seek(place)
        byte = file.read(1)[0]
        file.seek(place)
        file.write(bytes([byte ^ 0x40]))


@pytest.mark.parametrize("weights", ["float32", "int8"])
def test_the_output_is_that_without_a_cache(
    translate, any_model_checkpoint, cache, tmp_path, monkeypatch, weights
):
    any_model_checkpoint.save(folder := tmp_path / "model", weights)
    config = any_model_checkpoint.config
    flags = ["--print-alignment"] if config.attends and config.has_encoder else []
    expected = translate(folder, *flags, NMTKIT_PACKED_GB=0)
    assert not cache.exists()
    assert translate(folder, *flags) == expected
    # From now on, neither the model's files nor the code that packs are needed.
    monkeypatch.delattr("nmtkit.kernels.cpu.linear.pack")
    monkeypatch.setattr("nmtkit.models.loading._load", None)
    assert translate(folder, *flags) == expected


def test_floats_still_come_from_the_model(translate, model):
    expected = translate(model, "--precision", "fp32")
    assert translate(model) != expected
    assert translate(model, "--precision", "fp32") == expected


def test_a_damaged_entry_is_written_again(translate, model, cache):
    expected = translate(model)
    [packed] = packed_files(cache)
    for path in [packed, *packed.parent.glob("description/*")]:
        whole = path.read_bytes()
        for damaged in b"", whole[: len(whole) // 2], whole[:-2], b"?" + whole[1:], None:
            path.unlink()
            if damaged is not None:
                path.write_bytes(damaged)
            assert translate(model) == expected
            assert path.read_bytes() == whole


def test_no_flipped_bit_changes_the_output(translate, model, cache):
    expected = translate(model)
    [packed] = packed_files(cache)
    size = packed.stat().st_size
    for place in *range(0, size, size // 20), size - 1, size - 5, size - 20:
        flip(packed, place)
        assert translate(model) == expected
        shutil.rmtree(cache)
        translate(model)


def test_damaged_embeddings_are_taken_from_the_model(translate, model, cache, make_checkpoint):
    expected = translate(model)
    [packed] = packed_files(cache)
    whole = packed.read_bytes()
    for row in make_checkpoint().weights["encoder.embedding"]:
        flip(packed, whole.rindex(row.tobytes()) + 3)
    assert [translate(model), translate(model)] == [expected] * 2
    assert packed.read_bytes() == whole


def test_a_model_that_changes_is_read_again(nmtkit, translate, model, make_checkpoint):
    first, times = translate(model), (model / WEIGHTS_FILE).stat()
    flip(model / WEIGHTS_FILE, times.st_size - 1)
    os.utime(model / WEIGHTS_FILE, ns=(times.st_atime_ns, times.st_mtime_ns))
    failed = nmtkit("translate", "-m", model, stdin=TEXT, fails=True)
    assert "model.safetensors is damaged" in failed.stderr
    shutil.rmtree(model)
    make_checkpoint(seed=2).save(model)
    assert translate(model) == translate(model, NMTKIT_PACKED_GB=0) != first


def test_each_instruction_set_has_its_own_file(translate, model, cache, monkeypatch):
    translate(model)
    monkeypatch.setattr("nmtkit.models.packed.cpu_features", lambda: {"another"})
    translate(model)
    assert len(packed_files(cache)) == 2


def test_an_unwritable_or_full_folder_only_costs_time(translate, model, cache, nmtkit_command):
    expected = translate(model, NMTKIT_CACHE=os.devnull)
    ended = subprocess.run(
        [*nmtkit_command, "translate", "-m", model, *FLAGS, "--raw"],
        input=TEXT,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert ended.stdout == expected == translate(model, NMTKIT_PACKED_GB=0)
    assert [path.name for path in cache.glob("*/*")] == ["lock"]


def test_jobs_that_start_together_share_one_file(translate, model, cache, nmtkit_command, tmp_path):
    expected = translate(model, NMTKIT_PACKED_GB=0)
    (source := tmp_path / "source").write_text(TEXT)
    command = [*nmtkit_command, "translate", "-m", model, *FLAGS, "--raw", "-i", source]
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [job.communicate()[0] for job in jobs] == [expected] * 3
    [packed] = packed_files(cache)
    packed.rename(packed.with_name(f".partial-1-{packed.name}"))  # As a killed job leaves it.
    assert translate(model) == expected
    assert packed_files(cache) == [packed]


def test_the_entries_used_longest_ago_make_room(translate, model, cache, tmp_path):
    translate(model)
    [first] = cache.iterdir()
    room = 2.5 * sum(path.stat().st_size for path in first.rglob("*")) / 1e9
    translate(shutil.copytree(model, tmp_path / "second"), NMTKIT_PACKED_GB=room)
    [second] = set(cache.iterdir()) - {first}
    translate(model)
    translate(shutil.copytree(model, tmp_path / "third"), NMTKIT_PACKED_GB=room)
    assert (first.exists(), second.exists(), len(packed_files(cache))) == (True, False, 2)


def test_a_limit_that_is_no_number_is_refused(nmtkit, model, monkeypatch):
    monkeypatch.setenv("NMTKIT_PACKED_GB", "lots")
    assert "NMTKIT_PACKED_GB must be" in nmtkit("translate", "-m", model, fails=True).stderr


def test_training_caches_nothing(train_small, data_folder, cache, tmp_path):
    train_small(data_folder, tmp_path / "run", updates=4)
    assert not cache.exists()
