"""What `align-viz` shows."""

from dataclasses import dataclass

from nmtkit.config.schema import option
from nmtkit.config.translation import ModelUse


@dataclass(frozen=True, kw_only=True)
class AttentionConfig(ModelUse):
    subwords: bool = option(False, help="Give each subword a row or column, not each word.")
