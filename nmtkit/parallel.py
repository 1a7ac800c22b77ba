"""Work done ahead or on several cores, in order and in bounded memory."""

import io
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, nullcontext
from itertools import batched, chain, islice
from queue import SimpleQueue
from typing import Any

from nmtkit.errors import NmtkitError

BLOCK_SIZE = 2000
# For fewer blocks than this, starting processes takes longer than the work.
_WORTH_PROCESSES = 8
WORKER_KILLED = "A worker process was killed, perhaps for want of memory. Try fewer --threads."

_work: Callable[[Any], Any]


def in_blocks[Item](items: Iterable[Item], size: int = 0) -> Iterator[list[Item]]:
    return map(list, batched(items, size or BLOCK_SIZE))


def in_weighed_blocks[Item](
    items: Iterable[Item], weigh: Callable[[Item], int], limit: int, size: int = 0
) -> Iterator[list[Item]]:
    """A block ends with the item that takes its weight to the `limit`, or its length to `size`."""
    block, weight = [], 0
    for item in items:
        block.append(item)
        weight += weigh(item)
        if weight >= limit or len(block) == size:
            yield block
            block, weight = [], 0
    if block:
        yield block


def map_blocks[Item, Result](
    work: Callable[[list[Item]], Result], items: Iterable[Item], cores: int, size: int = 0
) -> Iterator[Result]:
    """The result of `work` for each block of items, from several processes if there are many."""
    blocks = in_blocks(items, size)
    first = list(islice(blocks, _WORTH_PROCESSES))
    if cores == 1 or len(first) < _WORTH_PROCESSES:
        yield from map(work, chain(first, blocks))
    else:
        yield from map_processes(work, chain(first, blocks), cores, ahead=3 * cores)


def map_processes[Item, Result](
    work: Callable[[Item], Result],
    items: Iterable[Item],
    processes: int,
    ahead: int,
    fork: bool = False,
) -> Iterator[Result]:
    """The result of `work` for each item, from worker processes that get `ahead` items in advance.

    With `fork`, workers on Linux start without importing anything again. That is safe only while
    no other thread runs, and a progress bar has one.
    """
    context = multiprocessing.get_context("fork" if fork and sys.platform == "linux" else "spawn")
    try:
        with ProcessPoolExecutor(processes, context, _start_worker, (work,)) as pool:
            yield from _in_order(pool, _run, items, ahead)
    except BrokenExecutor as error:
        raise NmtkitError(WORKER_KILLED) from error


def map_threads[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """The result of `work` for each item, for work that gives up the GIL."""
    with ThreadPoolExecutor(threads) as pool:
        yield from _in_order(pool, work, items, 2 * threads)


def _in_order[Item, Result](
    pool: Executor, work: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    try:
        for future in read_ahead((pool.submit(work, item) for item in items), ahead + 1):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C for all.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A forked worker inherits the parent's handler.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Exit when the parent does. After `kill -9`, a pool's workers would wait for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(item: Any) -> Any:
    return _work(item)


def with_inputs[Item, Result](
    transform: Callable[[Iterator[Item]], Iterable[Result]], items: Iterable[Item]
) -> Generator[tuple[Item, Result], None, None]:
    """Each item with its result. Unlike with `tee`, `transform` may read on another thread."""
    waiting: deque[Item] = deque()

    def noted() -> Iterator[Item]:
        for item in items:
            waiting.append(item)
            yield item

    results = transform(noted())
    with closing(results) if isinstance(results, Generator) else nullcontext():
        for result in results:
            yield waiting.popleft(), result


def is_live(items: Iterable[object]) -> bool:
    """Whether reading may wait for a writer, as with a pipe or `iter(queue.get, None)`."""
    if isinstance(items, io.IOBase):
        return not items.seekable()
    return isinstance(items, type(iter(int, 0)))


def read_ahead[Item](
    items: Iterable[Item], count: int, live: bool = False
) -> Generator[Item, None, None]:
    """The same items and errors, with up to `count` of them made in advance.

    If `live`, another thread makes them, and each is handed on even while the next is waited for.
    """
    if live:
        for arrived in arrivals(items, count, 1):
            yield from arrived
        return
    ready: deque[Item] = deque()
    remaining = iter(items)
    while True:
        try:
            ready.append(next(remaining))
        except Exception as ending:
            yield from ready
            if isinstance(ending, StopIteration):
                return
            raise
        if len(ready) >= count:
            yield ready.popleft()


def arrivals[Item](
    items: Iterable[Item], count: int, most: int
) -> Generator[list[Item], None, None]:
    """Read up to `count` items ahead on a thread, and yield those ready in lists of up to `most`.

    It is a daemon thread, since an executor's would hold up exit while it waits on an open pipe.
    """
    ready: SimpleQueue[tuple[Item] | BaseException] = SimpleQueue()
    room, closed = threading.Semaphore(count), threading.Event()

    def produce() -> None:
        try:
            remaining = iter(items)
            while room.acquire() and not closed.is_set():
                ready.put((next(remaining),))
        except BaseException as ending:
            ready.put(ending)

    threading.Thread(target=produce, daemon=True).start()
    arrived: list[Item] = []
    try:
        while isinstance(result := ready.get(), tuple):
            room.release()
            arrived += result
            if len(arrived) == most or ready.empty():
                yield arrived
                arrived = []
        if arrived:
            yield arrived
        if not isinstance(result, StopIteration):
            raise result
    finally:
        closed.set()
        room.release()
