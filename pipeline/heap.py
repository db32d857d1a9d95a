"""Make glibc's allocator suit large tensors. With any other C library this does nothing."""

import ctypes
import os
import platform
import time
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import TypeVar

SECONDS_BETWEEN_CHECKS = 10
TOLERATED_GROWTH = 1.05
KERNELS_KEPT = 48
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from malloc.h

Step = TypeVar("Step")

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """By default each freed tensor is unmapped and the next faults its pages in afresh, which takes longer than most
    arithmetic on it.
    """
    if _glibc:
        _glibc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        _glibc.mallopt(_MMAP_MAX, 0)
        _glibc.mallopt(_ARENA_MAX, 1)  # other threads' arenas unmap their memory regardless
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages; torch reads it when it first allocates


def forget_old_kernels() -> None:
    """oneDNN keeps a kernel for each of the last 1,024 shapes. Packed batches never repeat one, and the kernels' small
    allocations split the holes that large tensors need, so every step would fault in new memory.
    """
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # read at oneDNN's first use
        os.environ.setdefault(cache, str(KERNELS_KEPT))


def trimming(steps: Iterable[Step]) -> Generator[Step]:
    """Between steps, give back the holes that tensors of ever new sizes leave, or memory would creep up.

    The next steps must fault their pages in again, so this is done only when memory has grown.
    """
    checked, needed_pages = time.monotonic(), 0
    for step in steps:
        yield step
        if _glibc and time.monotonic() - checked > SECONDS_BETWEEN_CHECKS:
            checked, pages = time.monotonic(), int(Path("/proc/self/statm").read_text().split()[1])
            needed_pages = needed_pages or pages
            if pages > TOLERATED_GROWTH * needed_pages:
                _glibc.malloc_trim(0)
                needed_pages = 0
