"""Writing a model out for shipping, once it has been compared with the original."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nmtkit.config.translation import ExportConfig, ModelUse
from nmtkit.errors import NmtkitError
from nmtkit.evaluate.metrics import corpus_bleu
from nmtkit.files import real_path, staged
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.convert.ctranslate2 import export_ctranslate2
from nmtkit.models.loading import load_model
from nmtkit.terminal import progress
from nmtkit.text.lines import input_name, read_parallel
from nmtkit.translate.translator import Translator


def export_model(
    name: str, folder: Path, config: ExportConfig, texts: Sequence[Path], encoding: str
) -> dict[str, Any]:
    """Write `folder`, and return a report.

    `texts` may name a source to translate with both models, and after it a reference.
    """
    columns = list(zip(*read_parallel(texts, encoding), strict=True))
    if texts and not columns:
        raise NmtkitError(f"{input_name(texts[0])} is empty. Give --source a text to translate.")
    if real_path(folder).exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise NmtkitError(f"{folder} already exists. Remove it, or give -o a new name.")
    model = load_model(name, config.source_lang, config.target_lang)
    comparison = None
    if config.format == "ctranslate2":
        export_ctranslate2(model, folder, config.quantization)
    else:
        with staged(folder) as partial:
            model.save(partial, config.quantization)
            if columns:
                comparison = _compare(model, Checkpoint.load(partial), config, *columns)
    tokenizers = sum(map(len, {tokenizer.model for tokenizer in model.tokenizers}))
    return {
        "output": str(folder),
        "format": config.format,
        "quantization": config.quantization,
        "bytes": sum(path.stat().st_size for path in folder.iterdir()),
        "float32_bytes": sum(values.nbytes for values in model.weights.values()) + tokenizers,
        "check": comparison,
    }


def _compare(
    original: Checkpoint,
    copy: Checkpoint,
    config: ExportConfig,
    sources: Sequence[str],
    references: Sequence[str] = (),
) -> dict[str, Any]:
    """Translate with both models. Raises if the copy's BLEU is lower by more than --max-loss."""
    if original.image_network and not original.captions:
        raise NmtkitError(
            "export cannot check a model that reads both text and pictures. Leave out --source."
        )
    language = original.direction(config.source_lang, config.target_lang).target
    before = _translate(original, config, sources, "Translating with the original")
    after = _translate(copy, config, sources, "Translating with the copy")
    found = {
        "lines": len(before),
        "same_lines": sum(map(str.__eq__, before, after)),
        "bleu_against_original": corpus_bleu(after, before, language),
    }
    if not references:
        return found
    old, new = (corpus_bleu(lines, references, language) for lines in (before, after))
    if old - new > config.max_loss:
        raise NmtkitError(
            f"BLEU falls from {old:.2f} to {new:.2f} on {len(before):,} lines, so nothing was "
            "written. Check on more text, raise --max-loss, or use --quantization float32."
        )
    return found | {"original_bleu": old, "bleu": new}


def _translate(model: Checkpoint, use: ModelUse, sources: Sequence[str], label: str) -> list[str]:
    lines = []
    with progress(label, len(sources)) as advance:
        for best, *_ in Translator(model, context=0, **ModelUse.values_in(use)).stream(sources):
            lines.append(best.text)
            advance(1)
    return lines
