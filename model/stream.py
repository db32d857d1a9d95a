"""Stream a split's batches from its shards, holding only a few shards at a time."""

import math
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from ..pipeline.errors import UserError
from ..pipeline.heap import forget_old_kernels, trimming
from ..pipeline.ragged import offsets_of, ranges
from .parcel import AnyBatch, Parcel, Parts
from .ranks import Ranks

WINDOW = 8  # shards shuffled together
BATCHES_AHEAD = 16  # enough to cover the loading of a new window


Example = TypeVar("Example")
Loaded = TypeVar("Loaded")


class Stream(Dataset[Any], Generic[Loaded, AnyBatch], ABC):
    """Batch `step` depends on the seed and `step` alone. That is all there is to resuming, and why any number of
    loader workers give the same batches.
    """

    def __init__(
        self, counts: tuple[int, ...], batch_size: int, device: torch.device, seed: int | None, ranks: Ranks | None
    ) -> None:
        """`counts` are the examples in each shard. With no `seed`, they come in stored order. With `ranks`, each batch
        is this process's part of it.
        """
        self.counts, self.batch_size = counts, batch_size
        self.device, self.seed, self.ranks = device, seed, ranks or Ranks()
        self.examples = sum(self.counts)
        self.steps_per_epoch = math.ceil(self.examples / batch_size)
        self._loaded: OrderedDict[int, Loaded] = OrderedDict()

    @abstractmethod
    def load(self, number: int) -> Loaded: ...

    @abstractmethod
    def parts(self, step: int) -> list[Callable[[], AnyBatch]]:
        """What makes batch `step`: whole, or else in parts whose losses add up to its own."""

    def size_of(self, step: int) -> int:
        """The examples in batch `step`, over all processes."""
        return min(self.batch_size, self.examples - step % self.steps_per_epoch * self.batch_size)

    def places(self, step: int) -> list[list[int]]:
        """The shard of each example in batch `step`, and its number among that shard's examples in the split."""
        epoch, start = step // self.steps_per_epoch, step % self.steps_per_epoch * self.batch_size
        windows, offsets = _windows(self.counts, self.seed, epoch)
        stop, places = start + self.size_of(step), []
        for number in range(np.searchsorted(offsets, start, "right") - 1, np.searchsorted(offsets, stop)):
            order = _window_order(self.counts, windows[number], self.seed, epoch)
            places += order[max(start - offsets[number], 0) : stop - offsets[number]].tolist()
        return places

    def own_part(self, examples: list[Example]) -> tuple[list[Example], int]:
        """This process's examples, and their weight. Gradients are averaged over processes, hence the count.

        A process left without examples must still join the others' backward pass, so it takes one at no weight.
        """
        own = examples[self.ranks.rank :: self.ranks.count]
        return (own, self.ranks.count) if own else (examples[:1], 0)

    def __getitem__(self, step: int) -> Parcel[AnyBatch] | Parts[AnyBatch] | UserError | int:
        """A parcel on a CPU too: it aligns tensors alike in every run, and the order of sums can depend on that."""
        try:
            makers = self.parts(step)
            if len(makers) == 1:
                return Parcel.of(makers[0]())
            return step if get_worker_info() else Parts(makers, self.device)  # they hold shards, too large to send
        except UserError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback

    def batches(
        self, steps: Sequence[int], workers: int = 0, start_method: str | None = None
    ) -> Generator[AnyBatch | Parts[AnyBatch]]:
        """Those batches on the device. From this call on, `workers` processes or else one thread make them ahead."""
        forget_old_kernels()
        made = self._made_in_workers(steps, workers, start_method) if workers else self._made_in_thread(steps)
        return trimming(made)

    def _opened(self, made: Parcel[AnyBatch] | Parts[AnyBatch] | UserError | int) -> AnyBatch | Parts[AnyBatch]:
        if isinstance(made, int):
            return Parts(self.parts(made), self.device)
        if isinstance(made, UserError):
            raise made
        return made.open(self.device) if isinstance(made, Parcel) else made

    def _made_in_workers(self, steps: Sequence[int], workers: int, start_method: str | None) -> Iterator[Any]:
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            prefetch_factor=max(BATCHES_AHEAD // workers, 2),
            pin_memory=self.device.type == "cuda",
            multiprocessing_context=start_method,
            generator=torch.Generator(),  # leaves the generator that dropout uses alone
        )
        return map(self._opened, loader)

    def _made_in_thread(self, steps: Sequence[int]) -> Iterator[Any]:
        def make(step: int) -> Any:
            made = self[step]
            if self.device.type == "cuda" and isinstance(made, Parcel):
                torch.cuda.set_device(self.device)  # each thread has its own
                made = made.pin_memory()
            return self._opened(made)

        def in_order() -> Iterator[Any]:
            try:
                while ahead:
                    batch = ahead.popleft().result()
                    if len(ahead) <= BATCHES_AHEAD // 2:  # in bursts: each time the thread wakes, it takes our core
                        ahead.extend(islice(futures, BATCHES_AHEAD // 2))
                    yield batch
            finally:
                pool.shutdown(cancel_futures=True)

        pool = ThreadPoolExecutor(1)
        futures = (pool.submit(make, step) for step in steps)
        ahead = deque(islice(futures, BATCHES_AHEAD))
        return in_order()

    def shard(self, number: int) -> Loaded:
        if number not in self._loaded:
            if len(self._loaded) >= (1 if self.seed is None else WINDOW):
                self._loaded.popitem(last=False)
            self._loaded[number] = self.load(number)
        self._loaded.move_to_end(number)
        return self._loaded[number]


@lru_cache(maxsize=4)
def _windows(counts: tuple[int, ...], seed: int | None, epoch: int) -> tuple[list[tuple[int, ...]], np.ndarray]:
    """An epoch's groups of shards, and where each group's examples start."""
    shards = np.flatnonzero(counts)
    if seed is not None:
        shards = np.random.default_rng([seed, epoch]).permutation(shards)
    windows = [tuple(window.tolist()) for window in np.array_split(shards, math.ceil(len(shards) / WINDOW))]
    return windows, offsets_of([sum(counts[shard] for shard in window) for window in windows])


@lru_cache(maxsize=4)
def _window_order(counts: tuple[int, ...], window: tuple[int, ...], seed: int | None, epoch: int) -> np.ndarray:
    """[examples, 2] shard and number."""
    sizes = np.array([counts[shard] for shard in window])
    places = np.stack([np.repeat(window, sizes), ranges(np.zeros_like(sizes), sizes)], axis=1)
    return places if seed is None else np.random.default_rng([seed, epoch, 1 + window[0]]).permutation(places)
