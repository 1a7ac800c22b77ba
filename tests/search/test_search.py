"""The search over real models, against slow and plain ways to the same answer."""

import math
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from nmtkit.config.translation import SearchConfig
from nmtkit.engine.forced import ForcedDecoder
from nmtkit.kernels.cpu.layers import Int8Kernels
from nmtkit.kernels.reference import TorchKernels
from nmtkit.models.inputs import InputFormat, TokenPair, pack
from nmtkit.models.stepping import stepping
from nmtkit.search.distributions import Ensemble
from nmtkit.search.interface import Request
from nmtkit.search.search import Search
from nmtkit.search.state import Capacity
from nmtkit.search.token_filter import TokenFilter

END = 1
WORDS = range(20, 28)  # With so few words allowed, the end token often makes the beam.
FORMAT = InputFormat(None, [SimpleNamespace(end_id=END)] * 2, [], END, True, 64)


def search(checkpoints, requests, kernels=TorchKernels, slots=3, budget=10_000, **options):
    config = SearchConfig(**{"raw": True} | options)
    capacity = Capacity.of(slots, budget, 64, 80, config)
    steps = [stepping(each.model(kernels()), capacity.entries) for each in checkpoints]
    size = checkpoints[0].config.target_vocab_size
    spellings = [b" word" if token in WORDS else None for token in range(size)]
    token_filter = TokenFilter.of(spellings, size, END)
    running = Search(
        steps[0] if len(steps) == 1 else Ensemble(steps), token_filter, config, capacity
    )
    waiting, results = list(enumerate(requests)), {}
    while waiting or running.running:
        while waiting and running.add(*waiting[-1]):
            waiting.pop()
        results.update(running.step())
    return [results[number] for number in range(len(requests))]


def request_for(source, limit, **fields):
    """Only an engine reads a request's options."""
    return Request(FORMAT, TokenPair(source), None, limit, **fields)


def requests(count, limit=7, **fields):
    random = np.random.default_rng(count)
    sources = [random.integers(3, 200, random.integers(1, 30)).tolist() for _ in range(count)]
    return [request_for(source, limit, **fields) for source in sources]


def next_log_probs(models, source, tokens):
    *sides, _ = pack([FORMAT], [TokenPair(source, tokens)])
    each = [model.head.log_probs(model.teacher_force(*sides))[-1] for model in models]
    return np.log(np.exp(each).mean(axis=0))


def naive_beam_search(models, request, beam, lenpen):
    live, finished = [(0.0, [])], []
    while live and len(finished) < beam:
        candidates = []
        for total, tokens in live:
            log_probs = next_log_probs(models, request.pair.source, tokens)
            allowed = [*(WORDS if len(tokens) < request.limit else []), *([END] if tokens else [])]
            candidates += [(total + log_probs[token], [*tokens, token]) for token in allowed]
        candidates.sort(reverse=True)
        finished += [each for each in candidates[:beam] if each[1][-1] == END]
        live = [each for each in candidates if each[1][-1] != END][:beam]
    return sorted(finished[:beam], key=lambda each: -each[0] / len(each[1]) ** lenpen)


def assert_is_naive(checkpoints, beam, lenpen):
    models, asked = [each.model(TorchKernels()) for each in checkpoints], requests(5)
    found = search(checkpoints, asked, beam=beam, nbest=beam, exact=True, lenpen=lenpen)
    for request, hypotheses in zip(asked, found, strict=True):
        totals, tokens = zip(*naive_beam_search(models, request, beam, lenpen), strict=True)
        assert [[*each.tokens, END] for each in hypotheses] == list(tokens)
        assert [each.log_prob for each in hypotheses] == pytest.approx(totals, abs=1e-3)


@pytest.mark.parametrize(("beam", "lenpen"), [(1, 1.0), (4, 1.0), (3, 0.0)])
def test_the_exact_search_equals_a_naive_one(any_checkpoint, beam, lenpen):
    assert_is_naive([any_checkpoint], beam, lenpen)


def naive_pruned_search(model, request, beam, prune):
    """The rules as docs/translating.md states them. Returns the best, with its log-probability."""
    live, finished = [(0.0, [])], []

    def score(hypothesis):
        return hypothesis[0] / len(hypothesis[1])

    while live and len(finished) < beam:
        length = len(live[0][1]) + 1
        margin = prune * (0.5 + (1 - live[0][0]) / (length + 1))
        candidates = []
        for total, tokens in live:
            log_probs = next_log_probs([model], request.pair.source, tokens)
            allowed = [*(WORDS if len(tokens) < request.limit else []), *([END] if tokens else [])]
            candidates += [(total + log_probs[token], [*tokens, token]) for token in allowed]
        best = max([max(candidates)[0], *(score(each) * length for each in finished)])
        kept = [each for each in sorted(candidates, reverse=True) if each[0] >= best - margin]
        finished += [each for each in kept[:beam] if each[1][-1] == END]
        by_ending = {}
        for each in kept[: 2 * beam]:
            if each[1][-1] != END:
                by_ending.setdefault(tuple(each[1][-3:]), each)
        live = list(by_ending.values())[:beam]
    return max(finished[:beam], key=score)


@pytest.mark.parametrize("prune", [0.05, 0.3, 1.1])
def test_the_pruned_search_equals_a_naive_one(make_checkpoint, prune):
    checkpoint, asked = make_checkpoint(output_bias=True), requests(12)
    checkpoint.weights["output.bias"][[END, *WORDS]] = 6  # As sure as a trained model.
    found = search([checkpoint], asked, prune=prune)
    assert prune > 1 or found != search([checkpoint], asked, exact=True)
    for request, [best] in zip(asked, found, strict=True):
        total, tokens = naive_pruned_search(checkpoint.model(TorchKernels()), request, 4, prune)
        assert ([*best.tokens, END], best.log_prob) == (tokens, pytest.approx(total, abs=1e-3))


def test_a_request_can_ask_for_the_exact_search_and_a_wider_beam(make_checkpoint):
    checkpoint, asked = make_checkpoint(), requests(5)
    own = [request._replace(exact=True, wider=1) for request in asked]
    found = search([checkpoint], own, Int8Kernels, beam=6, prune=0)
    assert [len(each) for each in found] == [7] * 5
    assert search([checkpoint], [r._replace(wider=0) for r in own], Int8Kernels, prune=0) == search(
        [checkpoint], asked, Int8Kernels, nbest=4
    )


def test_an_ensemble_searches_the_mean_of_its_members(make_checkpoint):
    assert_is_naive([make_checkpoint(1), make_checkpoint(2, "rnnsearch")], 3, 1.0)


@pytest.mark.parametrize("kernels", [TorchKernels, Int8Kernels])
@pytest.mark.parametrize("context", [False, True])
def test_stepping_equals_teacher_forcing(any_model_checkpoint, kernels, context):
    checkpoint = any_model_checkpoint
    own = checkpoint.input_format(checkpoint.direction())
    asked = [request._replace(format=own) for request in requests(7, limit=35)]
    for length, (_, (source, *_), *_) in enumerate(asked if context else ()):
        pair = TokenPair(source[3:], (), source[:3], range(30, 30 + length))
        asked[length] = asked[length]._replace(pair=pair)
    found = search([checkpoint], asked, kernels, min_len=25)
    decoder = ForcedDecoder(checkpoint.model(kernels()), own)
    for request, [best] in zip(asked, found, strict=True):
        [log_probs] = decoder.log_probs([request.pair._replace(target=best.tokens)])
        assert len(best.tokens) >= 25
        assert best.log_prob == pytest.approx(log_probs.sum(), abs=2e-3)


def test_in_int8_a_request_is_untouched_by_its_neighbours(any_checkpoint):
    asked = requests(30, limit=20) + requests(3, limit=20, phrases=[[21, 22]], prefix=[23])
    alone = search([any_checkpoint], asked, Int8Kernels, slots=1)
    assert search([any_checkpoint], asked, Int8Kernels, slots=40) == alone
    assert search([any_checkpoint], asked, Int8Kernels, slots=40, budget=1) == alone


@pytest.mark.parametrize("options", [{"beam": 1}, {}, {"nbest": 3}, {"sampling": True}])
def test_prefix_and_phrases_are_in_every_hypothesis(make_checkpoint, options):
    phrases = [[21, 21, 22], [25], [25], [26, 21]]
    asked = requests(8, limit=24, prefix=[27, 20], phrases=phrases)
    eager_to_end = make_checkpoint(output_bias=True)
    eager_to_end.weights["output.bias"][END] = 15
    for hypotheses in search([eager_to_end], asked, **options):
        assert len(hypotheses) == options.get("nbest", 1)
        for hypothesis in hypotheses:
            spelled = bytes(hypothesis.tokens)
            assert hypothesis.tokens[:2] == [27, 20]
            assert all(spelled.count(bytes(each)) >= phrases.count(each) for each in phrases)


def test_no_ngram_repeats(make_checkpoint):
    for [best] in search([make_checkpoint()], requests(5, 30), min_len=30, no_repeat_ngram_size=2):
        assert len(set(zip(best.tokens, best.tokens[1:], strict=False))) == 29


@pytest.mark.parametrize("encoder_layers", [2, 0])
def test_a_loop_is_stopped_unless_the_source_has_one(make_checkpoint, encoder_layers):
    stuck = make_checkpoint(output_bias=True, encoder_layers=encoder_layers)
    stuck.weights["output.bias"][[20, END]] = 30, 15
    asked = [request_for([5, 6, 7], 40), request_for([5] * 20, 25)]
    asked = [each._replace(format=stuck.input_format(stuck.direction())) for each in asked]
    [plain], [repetitive] = search([stuck], asked, raw=False, beam=1)
    assert (plain.tokens, plain.looped) == ([20] * 9, True)
    assert (repetitive.tokens, repetitive.looped) == ([20] * 25, False)


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 0.5}, {"sampling_topk": 3}, {"sampling_topp": 0.6}]
)
def test_samples_follow_the_distribution(make_checkpoint, options):
    checkpoint, draws = make_checkpoint(), 1500
    log_probs = next_log_probs([checkpoint.model(TorchKernels())], [5], [])[WORDS]
    expected = np.exp(log_probs / options.get("temperature", 1))
    order = np.argsort(-expected)
    before = (expected[order].cumsum() - expected[order]) / expected.sum()
    expected[order[options.get("sampling_topk", len(order)) :]] = 0
    expected[order[before >= options.get("sampling_topp", 1)]] = 0
    asked = [request_for([5], 1, seed=[number]) for number in range(draws)]
    found = search([checkpoint], asked, slots=500, sampling=True, **options)
    counts = Counter(best.tokens[0] for [best] in found)
    for token, share in zip(WORDS, expected / expected.sum(), strict=True):
        assert abs(counts[token] - draws * share) <= 4 * math.sqrt(draws * share)
