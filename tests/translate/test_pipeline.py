"""The text pipeline, in front of an engine that is no neural model."""

from concurrent.futures import Future

import pytest

from nmtkit import Translator
from nmtkit.config.translation import TranslationConfig
from nmtkit.evaluate.metrics import corpus_bleu
from nmtkit.models.loading import load_model
from nmtkit.search.interface import Hypothesis
from nmtkit.text.spans import Kind, Span
from nmtkit.translate.pipeline import Pipeline
from nmtkit.translate.segments import Segment


class Copier:
    """Answers at once with the source, and keeps the requests."""

    backlog, batch_invariant = 0, True

    def __init__(self):
        self.requests = []

    def submit(self, requests, callbacks=(), batch=None):
        self.requests += requests
        futures = [Future() for _ in requests]
        for request, future, callback in zip(requests, futures, callbacks, strict=True):
            future.set_result([Hypothesis(request.pair.source, -1.0, False)])
            callback(future)
        return futures

    def takes_constraints(self, options):
        return False

    def scorer(self, input_format):
        return None

    def aligner(self, input_format):
        return None


@pytest.fixture
def copy(make_checkpoint):
    """The translation of a segment, and the sentences that the engine was given."""
    checkpoint, engine = make_checkpoint(), Copier()
    pipeline = Pipeline(engine, [checkpoint], TranslationConfig(repair=False))

    def translate(text, **fields):
        engine.requests.clear()
        [block] = pipeline.translate([[Segment(text, checkpoint.direction(), **fields)]])
        read = checkpoint.tokenizers.source.decode(each.pair.source for each in engine.requests)
        return block.translations[0][0].text, read

    return translate


def test_any_engine_gets_sentences_and_their_line_is_restored(copy):
    line = " The child sees https://example.org/a now. The guest sleeps.\t"
    assert copy(line) == (line, ["The child sees 11 now.", "The guest sleeps."])


def test_given_spans_take_the_place_of_patterns(copy):
    line = "The child sees notes.md and the key."
    assert copy(line) == (line, ["The child sees 11 and the key."])
    assert copy(line, spans=[]) == (line, [line])
    given = [Span(4, 9, Kind.WORD)]
    assert copy(line, spans=given) == (line, ["The 11 sees notes.md and the key."])
    plain = "The child sleeps."
    assert copy(plain, spans=given) == (plain, ["The 11 sleeps."])


def test_a_model_without_an_encoder_is_trained_and_translates(
    train_small, data_folder, corpus, tmp_path
):
    train_small(data_folder, tmp_path, "--encoder-layers=0", "--decoder-layers=3", updates=400)
    assert not load_model(tmp_path).config.has_encoder
    sources, references = ((corpus / f"test.{s}").read_text().splitlines() for s in ("en", "de"))
    found = Translator(tmp_path).translate(sources)
    shuffled = corpus_bleu(found[::-1], references, "de")
    assert corpus_bleu(found, references, "de") > shuffled + 10
