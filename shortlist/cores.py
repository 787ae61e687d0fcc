"""How routing shares the processor's cores.

BLAS and FAISS each keep threads that spin after a product, on the cores that the encoder needs next. So
their products get one core each, and whole batches are spread over the cores in their place.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Out = TypeVar("Out")


def core_count() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(usable, int(limit) or usable) if limit.isdecimal() else usable


@cache
def _pool(name: str, threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix=name)


def spread(name: str, work: Callable[[Item], Out], items: Sequence[Item], threads: int) -> list[Out]:
    """The results in order. Work that is spread under one name may wait for work under another."""
    each = map if min(threads, len(items)) <= 1 else _pool(name, threads).map
    return list(each(work, items))


class _BlasLimit:
    """The limit is the whole process's, so the first caller sets it and the last restores what was there."""

    def __init__(self) -> None:
        # FAISS's own BLAS follows OpenMP, whose limit belongs to each thread.
        self._blas: Any = ThreadpoolController().select(threading_layer="pthreads")
        self._lock = threading.Lock()
        self._callers = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._undo.enter_context(self._blas.limit(limits=1))
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._undo.close()


_limit = cache(_BlasLimit)
_making = threading.Lock()


@contextmanager
def one_core_products() -> Iterator[None]:
    with _making:
        limit = _limit()
    with limit:
        yield


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
