"""Which files make up each corpus and each validation and test set."""

import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

from nmtkit.config.preparation import IMAGES, CorpusConfig, Languages, TrainingText
from nmtkit.errors import NmtkitError
from nmtkit.prepare.parallel_text import Missing, Pair, ParallelText

logger = logging.getLogger(__name__)


class Training(NamedTuple):
    """What one --trainpref holds for one language pair."""

    prefix: str
    weight: float
    text: ParallelText


class Finder(NamedTuple):
    config: CorpusConfig
    encoding: str

    def training(self, texts: list[TrainingText]) -> list[Training]:
        """Pair by pair. A prefix need not have every pair, but none of either may go unused."""
        pairs, found, missing = self.config.language_pairs, [], []
        for languages in pairs:
            for prefix, weight in texts:
                try:
                    found.append(Training(prefix, weight, self._find(prefix, languages)))
                except Missing as error:
                    missing.append((prefix, languages, error))
        prefixes, covered = {each.prefix for each in found}, {each.text.languages for each in found}
        for prefix, languages, absence in missing:
            if prefix not in prefixes or languages not in covered:
                raise absence
            logger.info(f"{prefix} has no text for {'-'.join(languages)}.")
        return found

    def evaluation(
        self, prefixes: dict[str, str], read: Callable[[ParallelText], Iterator[Pair]]
    ) -> dict[Languages, dict[str, list[Pair]]]:
        """Each pair's splits, by name. Only `valid` and `test` must have text for every pair."""
        splits: dict[Languages, dict[str, list[Pair]]] = {
            languages: {} for languages in self.config.language_pairs
        }
        for name, prefix in prefixes.items():
            missing: list[str] = []
            for languages, own in splits.items():
                try:
                    own[name] = list(read(text := self._find(prefix, languages)))
                except Missing:
                    if name in ("valid", "test") or len(missing) + 1 == len(splits):
                        raise
                    missing.append("-".join(languages))
                    continue
                if not own[name]:
                    raise NmtkitError(f"There are no lines in {text}. Give other files, or none.")
            if missing:
                logger.info(f"{prefix} has no text for {', '.join(missing)}.")
        return splits

    def _find(self, prefix: str, languages: Languages) -> ParallelText:
        find = ParallelText.find_among_pairs if self.config.pairs else ParallelText.find
        text = find(prefix, languages, self.encoding)
        if self.config.context:
            text = text.with_side_file("docs", "each line's document for --context")
        if self.config.images and not self.config.captions:
            text = text.with_side_file(IMAGES, "each line's picture for --images")
        return text
