"""Refusing an output that would replace something that the user still needs."""

import os
from collections.abc import Iterable
from pathlib import Path

from nmtkit.errors import NmtkitError
from nmtkit.files import is_plain_file_name, real_path

# A model or data folder is known by one of these files, if it holds one of these texts.
_DESCRIPTIONS = {
    "config.json": (b'"nmtkit-checkpoint"', b'"model_type"'),
    "manifest.json": (b'"nmtkit-data"',),
}
# The files of such a folder that its description need not name.
_UNLISTED = (
    *("*.safetensors", "*.index.json", "pytorch_model*.bin", "*.spm", "*.model", "*vocab.json"),
    *("tokenizer*.json", "*_config.json", "training.json", "settings.json", "*SUMS"),
)


def refuse_overwriting(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """No output may replace an input, another output, or a file of any model or data folder."""
    taken = {path.resolve() for path in inputs if path and path.is_file()}
    taken.add(Path("/dev/stdin").resolve())  # The file that the shell redirected, if any.
    for path in outputs:
        if path and path.is_dir():
            raise NmtkitError(f"{path} is a folder. Name a file to write.")
        if path and str(path) != "-" and is_plain_file_name(path):
            if (real := real_path(path)) in taken:
                raise NmtkitError(f"{path} is also an input or another output. Give it a new name.")
            # Both, since the files of a model in Hugging Face's cache are links.
            if _is_of_model_or_data(path) or _is_of_model_or_data(real):
                raise NmtkitError(
                    f"{path} is part of a model or a data folder. Give the output another name."
                )
            taken.add(real)


def _is_of_model_or_data(path: Path) -> bool:
    """Other files may lie in such a folder, as earlier translations often do."""
    if not path.is_file():
        return False
    if path.name == "metrics.jsonl" and path.with_name(".nmtkit-run").exists():
        return True
    for name, signs in _DESCRIPTIONS.items():
        description = path.with_name(name)
        text = description.read_bytes() if description.is_file() else b""
        if any(sign in text for sign in signs):
            listed = b'"%s"' % os.fsencode(path.name) in text and bool(path.suffix)
            return listed or any(map(path.match, (name, *_UNLISTED)))
    return False
