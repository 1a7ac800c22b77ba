"""The neural engine, through the `Engine` protocol."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nmtkit import Translator
from nmtkit.config.translation import SearchConfig, TranslationConfig
from nmtkit.engine.neural import NeuralEngine
from nmtkit.models.inputs import TokenPair
from nmtkit.models.stepping import TransformerSteps
from nmtkit.search.interface import Request

GREEDY = SearchConfig(beam=1, raw=True)


@pytest.fixture(scope="module")
def checkpoint(make_checkpoint):
    return make_checkpoint()


@pytest.fixture
def engine(checkpoint):
    return NeuralEngine([checkpoint], TranslationConfig(threads=1, batch_size=8, device="cpu"))


@pytest.fixture
def steps(monkeypatch):
    """The hypotheses in each step. The first step waits for `steps.go`."""

    class Steps(list):
        began, go = threading.Event(), threading.Event()

    def counted(self, tokens, *lookups):
        sizes.began.set()
        assert sizes.go.wait(60)
        sizes.append(len(tokens))
        return step(self, tokens, *lookups)

    sizes, step = Steps(), TransformerSteps.step
    monkeypatch.setattr(TransformerSteps, "step", counted)
    return sizes


def requests(checkpoint, count, options=GREEDY, limit=6):
    own = checkpoint.input_format(checkpoint.direction())
    return [Request(own, TokenPair([30 + n, 40]), options, limit) for n in range(count)]


def results(futures):
    return [future.result(60) for future in futures]


def test_each_request_is_searched_with_its_own_options(checkpoint, engine):
    options = GREEDY, SearchConfig(nbest=3), SearchConfig(beam=2, no_repeat_ngram_size=1, min_len=6)
    groups = [requests(checkpoint, 12, each) for each in options]
    apart = [results(engine.submit(group)) for group in groups]
    mixed = results(engine.submit([each for row in zip(*groups, strict=True) for each in row]))
    assert [mixed[start::3] for start in range(3)] == apart
    assert [len(found[0]) for found in apart] == [1, 3, 1]
    assert all(len(set(best.tokens)) == 6 for [best] in apart[2])


def test_cancelled_requests_are_not_searched_to_their_end(checkpoint, engine, steps):
    endless = requests(checkpoint, 50, SearchConfig(beam=1, raw=True, min_len=1000), limit=1000)
    futures = engine.submit(endless)
    assert steps.began.wait(60)
    assert all(future.cancel() for future in futures)
    later = engine.submit(requests(checkpoint, 1))
    steps.go.set()
    assert results(later)[0]
    assert len(steps) < 10


def test_a_few_requests_overtake_a_long_job(checkpoint, engine, steps):
    order = []
    job = engine.submit(requests(checkpoint, 100), [lambda _: order.append("job")] * 100)
    engine.submit(requests(checkpoint, 1, SearchConfig()), [lambda _: order.append("short")])
    steps.go.set()
    results(job)
    assert order.index("short") <= 8


def test_an_error_fails_its_requests_and_the_engine_goes_on(checkpoint, engine, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(TransformerSteps, "step", lambda *_: 1 / 0)
        for future in engine.submit(requests(checkpoint, 20)):
            assert isinstance(future.exception(60), ZeroDivisionError)
    assert all(results(engine.submit(requests(checkpoint, 20))))


def test_threads_that_translate_a_line_each_share_steps(checkpoint, steps, monkeypatch):
    translator = Translator(checkpoint, threads=1, beam=1, raw=True, max_len_a=0, min_len=10)
    lines, arrived = [f"line {n}" for n in range(8)], threading.Barrier(8, steps.go.set)
    submit = translator.engine.submit
    with monkeypatch.context() as patch, ThreadPoolExecutor(8) as pool:
        patch.setattr(translator.engine, "submit", lambda *a: (submit(*a), arrived.wait(60))[0])
        found = [text for [text] in pool.map(translator.translate, zip(lines))]
    assert max(steps) == 8
    assert len(steps) <= 12
    assert found == translator.translate(lines)


def test_a_stream_that_is_dropped_stops_its_searches(checkpoint, steps):
    translator = Translator(checkpoint, threads=1, beam=1, raw=True, max_len_a=0, min_len=10)

    def lines():
        yield from map(str, range(300))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        translator.translate(lines())
    steps.go.set()
    assert translator.translate(["One more"])
    assert sum(steps) < 256 * 11 / 2


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_a_program_may_translate_in_its_exit_handler(checkpoint, precision, tmp_path):
    checkpoint.save(tmp_path / "model")
    script = f"""if True:
        import atexit
        atexit.register(lambda: print(translator.translate(["Last words"]) == expected))
        from nmtkit import Translator
        translator = Translator("model", precision="{precision}", device="cpu", raw=True)
        expected = translator.translate(["Last words"])
        next(unfinished := translator.stream(map(str, range(1000))))
    """
    command = [sys.executable, "-c", script]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "True\n", "")
