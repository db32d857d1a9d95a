"""This process's place among those that `torchrun` started."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

LONGEST_WAIT = timedelta(hours=2)  # a process with no share of a validation waits for all of it
Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1

    @classmethod
    def from_environment(cls) -> "Ranks":
        if "LOCAL_RANK" not in os.environ:
            return cls()
        return cls(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    @property
    def leads(self) -> bool:
        """Only the leader writes files and messages."""
        return self.rank == 0

    @contextmanager
    def connected(self, device: str) -> Iterator[None]:
        if self.count == 1:
            yield
            return
        from torch import distributed

        from ..pipeline.hardware import Hardware

        is_outermost = not distributed.is_initialized()
        if is_outermost:
            backend = "nccl" if Hardware.choose(device).device.type == "cuda" else "gloo"
            with _stdout_to_stderr():  # where gloo says that it has connected
                distributed.init_process_group(backend, timeout=LONGEST_WAIT)
        yield
        distributed.barrier()  # the leader may still be writing what the others are about to read
        if is_outermost:
            distributed.destroy_process_group()

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, in rank order."""
        from torch import distributed

        values: list[Any] = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
