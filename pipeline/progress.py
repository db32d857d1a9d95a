"""Messages and progress bars. Both go to stderr, and only when the `vlg` logger is at INFO."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

log = logging.getLogger("vlg")

SECONDS_BETWEEN_LINES = 30


class Advance(Protocol):
    def __call__(self, amount: int, note: str = "") -> None: ...


@contextmanager
def progress(label: str, total: int, unit: str, done: int = 0) -> Iterator[Advance]:
    """Yield a function that reports finished work: as a bar in a terminal, else as an occasional log line."""
    started = last_line = time.monotonic()
    done_before = done

    def status(amount: int, note: str) -> str:
        nonlocal done
        done += amount
        rate = (done - done_before) / max(time.monotonic() - started, 1e-6)
        left = timedelta(seconds=round((total - done) / rate)) if rate else "?"
        parts = [f"{done / max(total, 1):.0%}", note, f"{rate:,.{int(rate < 100)}f} {unit}/s", f"{left} left"]
        return "  ".join(filter(None, parts))

    def write_line(amount: int, note: str = "") -> None:
        nonlocal last_line
        text = status(amount, note)
        if time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log.info("%s  %s", label, text)

    if not (sys.stderr.isatty() and log.isEnabledFor(logging.INFO)):
        yield write_line
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = TextColumn(label, markup=False), BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as bar:
        task = bar.add_task("", total=total, completed=done)
        yield lambda amount, note="": bar.update(task, advance=amount, description=status(amount, note))
