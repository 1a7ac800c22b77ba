"""Making an iterator's items in advance, on the caller's thread or on one of their own."""

import io
import threading
from collections import deque
from collections.abc import Generator, Iterable
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")


def is_live(items: Iterable[object]) -> bool:
    """Whether reading may wait for a writer, as with a pipe or `iter(queue.get, None)`."""
    if isinstance(items, io.IOBase):
        return not items.seekable()
    return isinstance(items, type(iter(int, 0)))


def read_ahead(items: Iterable[Item], count: int) -> Generator[Item, None, None]:
    """The same items and errors, with up to `count` of them made in advance."""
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


def read_live(items: Iterable[Item], count: int) -> Generator[Item, None, None]:
    """As `read_ahead`, but each item is handed on even while the next is waited for."""
    for arrived in arrivals(items, count, 1):
        yield from arrived


def arrivals(items: Iterable[Item], count: int, most: int) -> Generator[list[Item], None, None]:
    """Lists of up to `most` items that have come, from a thread that reads `count` ahead.

    Unlike an executor's, the thread does not hold up exit while it waits on an open pipe.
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
