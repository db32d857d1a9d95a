"""Make glibc's allocator suit large tensors. With any other C library this does nothing."""

import ctypes
import platform
import time

SECONDS_BETWEEN_TRIMS = 20
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from malloc.h

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_last_trim = time.monotonic()


def keep_freed_memory() -> None:
    """By default each freed tensor is unmapped and the next faults its pages in afresh, which takes longer than most
    arithmetic on it.
    """
    if _glibc:
        _glibc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        _glibc.mallopt(_MMAP_MAX, 0)
        _glibc.mallopt(_ARENA_MAX, 1)  # other threads' arenas unmap their memory regardless


def trim_now_and_then() -> None:
    """Give back the holes that tensors of ever new sizes leave, or a long run's memory would creep up."""
    global _last_trim
    if _glibc and time.monotonic() - _last_trim > SECONDS_BETWEEN_TRIMS:
        _glibc.malloc_trim(0)
        _last_trim = time.monotonic()
