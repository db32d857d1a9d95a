"""This process's place among those that `torchrun` started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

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

        if distributed.is_initialized():
            yield
            return
        distributed.init_process_group("nccl" if Hardware.choose(device).device.type == "cuda" else "gloo")
        yield
        distributed.barrier()
        distributed.destroy_process_group()

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, in rank order."""
        from torch import distributed

        values: list[Any] = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values
