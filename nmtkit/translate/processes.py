"""Child processes for a long input, since the Python of one process can use only one core.

Each child runs the whole pipeline on the blocks that it is sent. On a CPU it has an engine of its
own, over the same mapped weights. On a GPU its engine is a proxy, which sends requests to the real
one and gets their hypotheses back, a block's worth in one message.
"""

import gc
import math
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import count, starmap
from pathlib import Path
from queue import SimpleQueue
from subprocess import PIPE, Popen
from types import SimpleNamespace
from typing import IO, Any

from nmtkit.config.translation import SearchConfig, TranslationConfig
from nmtkit.engine.interface import Callback, Engine, Found
from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Floats
from nmtkit.models.cache import packed_origin
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.inputs import InputFormat, TokenPair
from nmtkit.models.loading import load_model
from nmtkit.parallel import WORKER_KILLED, read_ahead
from nmtkit.search.interface import Hypothesis, Request
from nmtkit.text.languages import Direction
from nmtkit.translate.pipeline import Blocks, Pipeline, Results, Translated
from nmtkit.translate.segments import Segment, following

# The engine's own process takes this many lines first, and works on them while the children start.
LOCAL_LINES = 10_000
# More would only wait for a GPU's process.
_MOST_CHILDREN = 12
# On a CPU, Python's share of the work falls with the square of the model's width. A process gets a
# thread for each time that this fits in it, which keeps its GIL busy a third of the time.
_SQUARED_WIDTH_FOR_A_THREAD = 40_000
# With children on a CPU, each core has a search in the parent and one in a child.
_MEMORY_FOR_A_CORE = 600_000_000
# A block with repairs takes several searches in a row, and others must keep the engine full.
_BLOCKS_AHEAD = 160
# A forced pass costs a GPU's process about as much for a hundred pairs as for one, so pairs are
# gathered for this many seconds.
_GATHERING = 0.04
# Each unanswered call has a thread, which mostly waits. Too few would wait for each other.
_ANY_NUMBER = sys.maxsize
# New objects between collections of garbage. At Python's usual 700, walking those of the blocks
# under way would take much of the engine's process.
_SELDOM = 100_000


def children_for(checkpoints: Sequence[Checkpoint], device: str, cores: int) -> int:
    if not Path(sys.executable or "").name.lower().startswith("python"):
        return 0  # An embedded Python has no program to start.
    if device != "cpu":
        return min(cores - 1, _MOST_CHILDREN, _memory_limit() // _MEMORY_FOR_A_CORE)
    threads = max(2, checkpoints[0].config.width ** 2 // _SQUARED_WIDTH_FOR_A_THREAD)
    pays = cores >= 2 * threads and all(map(packed_origin, checkpoints))
    return (
        math.ceil(cores / threads) if pays and _memory_limit() >= cores * _MEMORY_FOR_A_CORE else 0
    )


def _memory_limit() -> int:
    """That of the machine or its container, or of a scheduler's job."""
    limits = [sys.maxsize]
    with suppress(AttributeError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        own = Path("/", Path("/proc/self/cgroup").read_text().rpartition("::")[2].strip())
        for group in own, *own.parents:
            with suppress(OSError, ValueError):  # The file holds "max" if there is no limit.
                limits.append(int(Path(f"/sys/fs/cgroup{group}/memory.max").read_text()))
    return min(limits)


def translate_in_processes(
    pipeline: Pipeline, blocks: Blocks, live: bool, children: int
) -> Results:
    """As `pipeline.translate`, for a model that reads no pictures."""
    ahead = max(pipeline.blocks_ahead, _BLOCKS_AHEAD)
    with (
        closing(_Parent(pipeline, children)) as parent,
        closing(read_ahead(map(parent.submit, blocks), ahead, live)) as submitted,
    ):
        for wait in submitted:
            yield wait()


class _Connection:
    """Two processes call each other's methods, from any number of threads."""

    def __init__(
        self, incoming: IO[bytes], outgoing: IO[bytes], served: object, threads: ThreadPoolExecutor
    ) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._served, self._threads = served, threads
        self._unanswered: dict[int, Future[Any]] = {}
        self._numbers, self._lock = count(), threading.Lock()

    def call(self, method: str, *arguments: Any) -> Any:
        answer = self._unanswered[number := next(self._numbers)] = Future()
        self._send(number, method, arguments)
        return answer.result()

    def listen(self) -> None:
        """Until either end has closed."""
        try:
            # The pipe may end within a message, and `threads` take no work after a shutdown.
            with self._incoming, suppress(EOFError, pickle.UnpicklingError, RuntimeError):
                while True:
                    number, method, value = pickle.load(self._incoming)
                    if method:
                        self._threads.submit(self._answer, number, method, value)
                    elif isinstance(value, Exception):
                        self._unanswered.pop(number).set_exception(value)
                    else:
                        self._unanswered.pop(number).set_result(value)
        finally:
            with self._lock, suppress(OSError):
                self._outgoing.close()
            for answer in list(self._unanswered.values()):
                answer.set_exception(NmtkitError(WORKER_KILLED))

    def _answer(self, number: int, method: str, arguments: Sequence[Any]) -> None:
        try:
            self._send(number, None, getattr(self._served, method)(*arguments))
        except (NmtkitError, MemoryError) as error:
            self._send(number, None, error)
        except Exception:  # It may not survive pickling, and its traceback would not.
            self._send(number, None, RuntimeError(traceback.format_exc()))

    def _send(self, *message: Any) -> None:
        pickled = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        try:
            with self._lock:
                self._outgoing.write(pickled)
                self._outgoing.flush()
        except (OSError, ValueError):
            raise NmtkitError(WORKER_KILLED) from None


class _Parent:
    """Deals out the blocks of one input. The children call its last four methods."""

    def __init__(self, pipeline: Pipeline, size: int) -> None:
        self._pipeline, self._engine, self._size = pipeline, pipeline.engine, size
        self._own_blocks: SimpleQueue[Sequence[Segment] | None] = SimpleQueue()
        self._own = pipeline.translate(iter(self._own_blocks.get, None), live=True)
        self._children: list[_Connection] = []
        self._last: Future[Translated] | None = None  # The latest block that a child has.
        self._lines, self._turns = 0, count()
        self._threads, self._lock = ThreadPoolExecutor(_ANY_NUMBER), threading.Lock()
        self._cleanup, self._closed = ExitStack(), False
        self._format = formats = cache(pipeline.checkpoint.input_format)
        self._aligner = cache(lambda direction: pipeline.engine.aligner(formats(direction)))
        self._searches: dict[int, list[Found]] = {}
        self._gathered: dict[Direction, tuple[list[TokenPair], Future[list[Floats]]]] = {}

    def submit(self, segments: Sequence[Segment]) -> Callable[[], Translated]:
        """Returns the function that waits for the result."""
        is_early, self._lines = self._lines < LOCAL_LINES, self._lines + len(segments)
        if not self._last and (is_early or segments[0].context is None):
            self._own_blocks.put(segments)
            return self._own.__next__
        with self._lock:  # This may be a reader's thread, which outlasts `close`.
            if not (self._children or self._closed):
                self._start_children()
        child = self._children[next(self._turns) % self._size]
        before = self._last if segments[0].context is None else None
        self._last = self._threads.submit(self._translate, child, segments, before)
        return self._last.result

    def close(self) -> None:
        with self._lock:
            self._closed = True
            searches = [future for own in self._searches.values() for future in own]
        self._cleanup.close()
        self._children.clear()  # Through this cycle, a GPU's memory would outlive its engine.
        self._own_blocks.put(None)
        self._own.close()
        for future in searches:
            future.cancel()
        self._threads.shutdown(wait=False)

    def _start_children(self) -> None:
        """They get no Ctrl-C, and unlike those of multiprocessing do not run `__main__` again."""
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        env = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
        for _ in range(self._size):
            process = Popen(command, stdin=PIPE, stdout=PIPE, env=env, start_new_session=True)
            self._cleanup.callback(process.wait)
            self._cleanup.callback(process.kill)
            assert process.stdin and process.stdout
            self._children.append(_Connection(process.stdout, process.stdin, self, self._threads))
            threading.Thread(target=self._children[-1].listen, daemon=True).start()
        if 0 < (usual := gc.get_threshold()[0]) < _SELDOM:
            self._cleanup.callback(gc.set_threshold, usual)
            gc.set_threshold(_SELDOM)

    def _translate(
        self, child: _Connection, segments: Sequence[Segment], before: Future[Translated] | None
    ) -> Translated:
        if before:
            segments = following(before.result().context, segments)
        return child.call("translate", list(map(tuple, segments)))  # Which are pickled far sooner.

    def describe(self) -> tuple[Any, ...]:
        pipeline, engine = self._pipeline, self._engine
        checkpoints = [replace(each, weights={}) for each in pipeline.checkpoints]
        facts = engine.takes_constraints(pipeline.config), engine.batch_invariant
        config = replace(pipeline.config, threads=math.ceil(pipeline.config.cores / self._size))
        origins = list(map(packed_origin, pipeline.checkpoints))
        return facts, origins, (checkpoints, config, pipeline.glossary, pipeline.dictionary)

    def search(self, rows: list[tuple[Any, ...]]) -> list[list[tuple[Any, ...]]]:
        formats = self._format
        requests = [Request(formats(direction), *rest) for direction, *rest in rows]
        with self._lock:
            futures = self._searches[id(rows)] = (
                [] if self._closed else self._engine.submit(requests)
            )
        try:
            # From the last, since waiting for each in turn would wake this thread at every step.
            return [list(map(tuple, future.result())) for future in futures[::-1]][::-1]
        finally:
            with self._lock:
                del self._searches[id(rows)]

    def score(self, direction: Direction, pairs: list[TokenPair]) -> list[Floats]:
        with self._lock:
            if direction not in self._gathered:
                self._gathered[direction] = [], self._threads.submit(self._score_all, direction)
            gathered, log_probs = self._gathered[direction]
            start = len(gathered)
            gathered += pairs
        return log_probs.result()[start : start + len(pairs)]

    def align(self, direction: Direction, method: str = "", *arguments: Any) -> Any:
        """Without a `method`, whether there is an aligner."""
        if not method:
            return self._aligner(direction) is not None
        result = getattr(self._aligner(direction), method)(*arguments)
        return list(result) if isinstance(result, Iterator) else result

    def _score_all(self, direction: Direction) -> list[Floats]:
        time.sleep(_GATHERING)
        with self._lock:
            pairs, _ = self._gathered.pop(direction)
        return self._engine.scorer(self._format(direction)).log_probs(pairs)


class _Child:
    """Translates the blocks that it is sent, and is the proxy `Engine` for its pipeline."""

    backlog = 0

    def __init__(self) -> None:
        self._threads, self._lock = ThreadPoolExecutor(_ANY_NUMBER), threading.Lock()
        self.parent = _Connection(sys.stdin.buffer, sys.stdout.buffer, self, self._threads)
        self._pipeline = self._threads.submit(self._build_pipeline)

    def _build_pipeline(self) -> Pipeline:
        facts, origins, given = self.parent.call("describe")
        self._takes_constraints, self.batch_invariant = facts
        return Pipeline(_own_engine(origins, given[1]) or self, *given)

    def translate(self, segments: list[tuple[Any, ...]]) -> Translated:
        """One block at a time is split and submitted, so that the oldest is finished first."""

        def blocks() -> Iterator[list[Segment]]:
            yield list(starmap(Segment, segments))
            submitting.close()

        with ExitStack() as submitting:
            submitting.enter_context(self._lock)
            [translated] = self._pipeline.result().translate(blocks())
        return translated

    def submit(
        self,
        requests: Sequence[Request],
        callbacks: Sequence[Callback] = (),
        batch: Hashable = None,
    ) -> list[Found]:
        futures: list[Found] = [Future() for _ in requests]
        for future, callback in zip(futures, callbacks, strict=False):
            future.add_done_callback(callback)
        self._threads.submit(self._search, requests, futures)
        return futures

    def _search(self, requests: Sequence[Request], futures: Sequence[Found]) -> None:
        with suppress(InvalidStateError):  # An error has cancelled the block's searches.
            try:
                rows = [(each.format.direction, *each[1:]) for each in requests]
                found = self.parent.call("search", rows)
            except Exception as error:
                futures[0].set_exception(error)
                return
            for future, hypotheses in zip(futures, found, strict=True):
                future.set_result(list(starmap(Hypothesis, hypotheses)))

    def takes_constraints(self, options: SearchConfig) -> bool:
        return self._takes_constraints

    def scorer(self, input_format: InputFormat) -> Any:
        return SimpleNamespace(log_probs=partial(self.parent.call, "score", input_format.direction))

    def aligner(self, input_format: InputFormat) -> Any:
        align = partial(self.parent.call, "align", input_format.direction)
        methods = "token_weights", "character_weights", "word_links"
        return (
            SimpleNamespace(**{name: partial(align, name) for name in methods}) if align() else None
        )


def _own_engine(origins: list[Any], config: TranslationConfig) -> Engine | None:
    """None also if the model has been replaced or deleted since the parent loaded it."""
    if all(origins):
        from nmtkit.engine.neural import NeuralEngine  # Late, since it imports numba.

        with suppress(NmtkitError, OSError):
            checkpoints = [load_model(folder) for folder, _ in origins]
            engine = NeuralEngine(checkpoints, replace(config, device="cpu", precision="int8"))
            if list(map(packed_origin, checkpoints)) == origins:
                return engine
    return None


def serve() -> None:
    """A child's whole life, which ends with its parent's even after `kill -9`."""
    gc.set_threshold(_SELDOM)
    child, sys.stdout = _Child(), sys.stderr
    child.parent.listen()
    os._exit(0)
