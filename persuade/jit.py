"""How numba kernels are compiled and spread over threads.

Importing this module loads numba, which takes about a second, so modules that hold kernels
are imported inside the functions that need them.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

_MAX_THREADS = 8  # the kernels wait on memory, so more would only crowd the user's other work

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """numba's cache on disk, but a failure to read or write it only costs a compilation."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # numba unpickles its files, so a damaged one can raise anything
            self._forget()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:  # saving reads the index too
            # numba writes its index first, which could now name an older version's code.
            self._forget()

    def _forget(self) -> None:
        """Replace the index by an empty one, if the folder can be written."""
        with suppress(OSError):
            self.flush()


def kernel(function: _Kernel) -> _Kernel:
    """Compile `function` on first use. It releases the GIL, and is cached where possible."""
    loop = numba.njit(function, nogil=True)
    with suppress(RuntimeError):  # a read-only installation has nowhere to keep the cache
        loop._cache = _OptionalCache(function)  # what ``cache=True`` does, with its own class
    return cast(_Kernel, loop)


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the one `kernel` of a loop whose own module is imported without numba."""
    return kernel(function)


def thread_count() -> int:
    """Return how many threads to use: the cores this process may run on, up to a limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)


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
