"""How numba kernels are compiled and spread over threads.

Importing this module loads numba, which takes about a second, so modules that hold kernels
are imported inside the functions that need them.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numba

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def kernel(function: _Kernel) -> _Kernel:
    """Compile `function` on first use. It releases the GIL, and is cached where possible."""
    try:
        return cast(_Kernel, numba.njit(function, nogil=True, cache=True))
    except RuntimeError:  # a read-only installation has nowhere to keep the cache
        return cast(_Kernel, numba.njit(function, nogil=True))


def thread_count() -> int:
    """Return how many threads to use: the cores this process may run on, up to 8."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 8)


def in_threads(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """Map `work` over `items` in threads.

    The pool lives for one call. A lasting pool, or numba's ``parallel=True``, would not
    survive a fork.
    """
    pool = ThreadPoolExecutor(thread_count())
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)  # on Ctrl-C, do not start the waiting items
