import pytest
from sacrebleu.metrics import BLEU

from nmtkit.evaluate.metrics import corpus_bleu


@pytest.mark.parametrize(("language", "tokenizer"), [("de", "13a"), ("zh", "zh")])
def test_validation_bleu_suits_the_language(language, tokenizer):
    hypotheses, references = ["a b c d 我们去公园。"], ["a b c d 我们去学校。"]
    expected = BLEU(tokenize=tokenizer).corpus_score(hypotheses, [references]).score
    assert corpus_bleu(hypotheses, references, language) == expected


def test_unequal_lengths_are_never_scored():
    with pytest.raises(ValueError, match="longer"):
        corpus_bleu(["a"], ["a", "b"], "de")
