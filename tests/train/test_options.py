import json

import pytest


def test_a_toml_file_sets_any_option_and_flags_win(nmtkit, data_folder, tmp_path):
    lines = [
        f"data = '{data_folder}'",
        f"save-dir = '{tmp_path / 'run'}'",
        *("encoder_layers = 1", "decoder-layers = 1", "width = 64", "threads = 1", "lr = 1e-3"),
        *("max-update = 50", "max-time = 600", "max-tokens = 256", "warmup-updates = 0"),
    ]
    (tmp_path / "run.toml").write_text("\r\n".join(lines), encoding="utf-8-sig")
    outcome = nmtkit("train", "--max-update", 1, "--config", tmp_path / "run.toml")
    assert "1+1 layers of width 64" in outcome.stderr and not outcome.stdout
    entry = json.loads((tmp_path / "run" / "metrics.jsonl").read_text())
    assert (entry["update"], entry["lr"]) == (1, 0.001)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max-updates = 3", "Did you mean max-update?"),
        ("max-time = 10m", "line 1"),
        ("max-update = 1.5", "not a valid integer"),
        ("[train]\nseed = 2", "write train as one line"),
    ],
)
def test_mistakes_in_a_toml_file(nmtkit, tmp_path, text, message):
    (tmp_path / "run.toml").write_text(text)
    assert message in nmtkit("train", "--config", tmp_path / "run.toml", fails=True).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--max-time", "soon"), "such as 90s"),
        (("--max-time", "0"), "such as 90s"),
        (("--arch", "transformer"), "transformer-tiny"),
        (("--heads", 3), "must divide"),
        (("--max-update", 0), "at least 1"),
    ],
)
def test_mistakes_in_flags(run, flags, message):
    assert message in run.train(*flags, fails=True)
    assert not any(run.path.glob("[!.]*"))
