"""Threads that share one `Translator`, and processes that share the text handling."""

import argparse
import gc
import os
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from harness import heading, row
from translation import CORES, T5, TEST_SETS, news, read

from nmtkit import Translator
from nmtkit.config.translation import FormatConfig, ShardConfig
from nmtkit.distributed import Ranks
from nmtkit.jobs.job import Job
from nmtkit.jobs.source import Source
from nmtkit.search.interface import Hypothesis
from nmtkit.translate.pipeline import Pipeline
from nmtkit.translate.segments import Segment


def threads(options):
    translator = Translator(options.model, target_lang="de", device=options.device)
    lines = news()[:2000:10]
    translator.translate(lines[:16])
    heading(f"Threads that translate a line at a time, {CORES} cores", "Lines/s", "Ratio")
    speeds = []
    for count in 1, 8:
        with ThreadPoolExecutor(count) as pool:
            started = time.perf_counter()
            list(pool.map(translator.translate, zip(lines)))
        speeds.append(len(lines) / (time.perf_counter() - started))
        row(count, f"{speeds[-1]:.1f}", f"{speeds[-1] / speeds[0]:.2f}x")


class StandIn:
    """An engine that takes no time, and answers with the reference translation."""

    backlog, batch_invariant = 4096, False

    def __init__(self, translator):
        self.backend, self.answers, self.lines, self.tokens = translator.engine.backend, {}, [], 0
        target = translator.checkpoints[0].tokenizers.target
        for line, reference in zip(*map(read, TEST_SETS["news en-de"]), strict=True):
            [split] = translator.pipeline.splitter.split([Segment(line, None)])
            if len(split.sentences) == 1:
                ids = [each for each in target.encode([reference])[0] if each != target.unknown_id]
                self.answers[tuple(split.sentences[0].ids)] = ids
                self.lines.append(line)
                self.tokens += len(ids) + 1

    def submit(self, requests, callbacks=(), batch=None):
        futures = [Future() for _ in requests]
        for future, callback in zip(futures, callbacks, strict=False):
            future.add_done_callback(callback)
        for future, (_, (source, *_), *_) in zip(futures, requests, strict=True):
            ids = self.answers.get(tuple(source), source)
            future.set_result([Hypothesis(list(ids), -0.5 * len(ids), False)])
        return futures

    def takes_constraints(self, options):
        return False

    def scorer(self, input_format):
        return self

    def log_probs(self, pairs):
        return [np.full(len(pair.target) + 1, -0.5, np.float32) for pair in pairs]

    def aligner(self, input_format):
        return None


def processes(options):
    os.environ["NMTKIT_PACKED_GB"] = "0"  # Or each child would run the model itself.
    translator = Translator(options.model, target_lang="de", device="cpu")
    translator.engine = engine = StandIn(translator)
    translator.pipeline = Pipeline(engine, translator.checkpoints, translator.config)
    copies = max(options.lines // len(engine.lines), 1)
    lines = engine.lines * copies
    translator.translate(engine.lines)

    def stream(_):
        for _ in translator.stream(lines):
            pass

    def job(path):
        source = Source(path, {}, "utf-8", FormatConfig(), translator.pipeline)
        rest = None, ShardConfig(), Ranks(0, 1, "cpu", CORES)
        threshold = gc.get_threshold()
        gc.set_threshold(100_000)  # As the command does.
        Job(translator, source, path.with_suffix(".de"), *rest).run()
        gc.set_threshold(*threshold)

    columns = "tokens/s", "µs a line in the engine's process"
    heading(
        f"Children, {len(lines):,} lines, {CORES} cores",
        *(f"{way}: {column}" for way in ("`stream`", "`-i -o`") for column in columns),
    )
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "text.en")).write_text("\n".join(lines) + "\n", "utf-8")
        for translator.children in (count for count in (0, 1, 2, 4, 8, 12) if count < CORES):
            cells = []
            for run in stream, job:
                started, used = time.perf_counter(), time.process_time()
                run(path)
                cells.append(f"{engine.tokens * copies / (time.perf_counter() - started):,.0f}")
                cells.append(f"{(time.process_time() - used) / len(lines) * 1e6:.0f}")
            row(translator.children, *cells)


if __name__ == "__main__":
    parts = {"threads": threads, "processes": processes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"default: all of {', '.join(parts)}")
    parser.add_argument("--model", default=T5, help="one that translates English into German")
    parser.add_argument("--device", default="cpu", help="for `threads`")
    parser.add_argument("--lines", type=int, default=200_000, help="for `processes`")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments)
