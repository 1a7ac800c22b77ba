"""Writing a model out for shipping, once it has been compared with the original."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from nmtkit.config.translation import ExportConfig, ModelUse
from nmtkit.errors import NmtkitError
from nmtkit.evaluate.metrics import corpus_bleu
from nmtkit.files import real_path, staged
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.convert.ctranslate2 import export_ctranslate2
from nmtkit.models.loading import load_model
from nmtkit.text.lines import input_name, read_parallel
from nmtkit.translate.translator import Translator

Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


class Check:
    """A text to translate with both models, and perhaps its reference."""

    def __init__(self, paths: Sequence[Path], encoding: str, progress: Progress) -> None:
        if not (rows := list(read_parallel(paths, encoding))):
            raise NmtkitError(
                f"{input_name(paths[0])} is empty. Give --source a text to translate."
            )
        self._sources, *self._references = zip(*rows, strict=True)
        self._progress = progress

    def run(self, original: Checkpoint, copy: Checkpoint, config: ExportConfig) -> dict[str, Any]:
        if original.image_network and not original.captions:
            raise NmtkitError(
                "export cannot check a model that reads both text and pictures. Leave out --source."
            )
        language = original.direction(config.source_lang, config.target_lang).target
        before = self._translate(original, config, "Translating with the original")
        after = self._translate(copy, config, "Translating with the copy")
        found = {
            "lines": len(before),
            "same_lines": sum(map(str.__eq__, before, after)),
            "bleu_against_original": corpus_bleu(after, before, language),
        }
        for references in self._references:
            old, new = (corpus_bleu(lines, references, language) for lines in (before, after))
            if old - new > config.max_loss:
                raise NmtkitError(
                    f"BLEU falls from {old:.2f} to {new:.2f} on {len(before):,} lines, so nothing "
                    "was written. Check on more text, raise --max-loss, or use "
                    "--quantization float32."
                )
            found |= {"original_bleu": old, "bleu": new}
        return found

    def _translate(self, model: Checkpoint, config: ExportConfig, label: str) -> list[str]:
        options = ModelUse.values_in(config)
        lines = []
        with self._progress(label, len(self._sources)) as advance:
            for best, *_ in Translator(model, context=0, **options).stream(self._sources):
                lines.append(best.text)
                advance(1)
        return lines


def export_model(
    name: str, folder: Path, config: ExportConfig, check: Check | None
) -> dict[str, Any]:
    """Write `folder`, and return a report."""
    if real_path(folder).exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise NmtkitError(f"{folder} already exists. Remove it, or give -o a new name.")
    model = load_model(name, config.source_lang, config.target_lang)
    found = None
    if config.format == "ctranslate2":
        export_ctranslate2(model, folder, config.quantization)
    else:
        with staged(folder) as partial:
            model.save(partial, config.quantization)
            found = check.run(model, Checkpoint.load(partial), config) if check else None
    tokenizers = sum(map(len, {tokenizer.model for tokenizer in model.tokenizers}))
    return {
        "output": str(folder),
        "format": config.format,
        "quantization": config.quantization,
        "bytes": sum(path.stat().st_size for path in folder.iterdir()),
        "float32_bytes": sum(values.nbytes for values in model.weights.values()) + tokenizers,
        "check": found,
    }
