"""Stream a split's batches from its shards, holding only a few shards at a time."""

import math
from collections import OrderedDict, deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from itertools import islice

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from ..pipeline.errors import UserError
from ..pipeline.heap import forget_old_kernels, trimming
from ..pipeline.ragged import offsets_of, ranges
from .batch import MAX_STRETCH, Batch, collate
from .data import Data
from .lexicon import Lexicon
from .parcel import Parcel
from .ranks import Ranks
from .samples import Sample, SampleTable, load_shard
from .selection import Selection

WINDOW = 8  # shards shuffled together
BATCHES_AHEAD = 16  # enough to cover the loading of a new window


class Stream(Dataset[Parcel | UserError]):
    """Batch `step` depends on the seed and `step` alone. That is all there is to resuming, and why any number of
    loader workers give the same batches.
    """

    def __init__(
        self,
        data: Data,
        lexicon: Lexicon,
        split: str,
        batch_size: int,
        device: torch.device,
        seed: int | None = None,
        ranks: Ranks | None = None,
        selection: Selection | None = None,
        mirror: bool = False,
    ) -> None:
        """With no `seed`, examples come in stored order. With `ranks`, each batch is this process's part of it."""
        self.data, self.lexicon, self.split, self.batch_size = data, lexicon, split, batch_size
        self.device, self.seed, self.ranks = device, seed, ranks or Ranks()
        self.selection, self.mirror = selection, mirror
        self.counts = selection.counts if selection else tuple(data.counts(split))
        self.examples = sum(self.counts)
        self.steps_per_epoch = math.ceil(self.examples / batch_size)
        self._loaded: OrderedDict[int, tuple[SampleTable, np.ndarray]] = OrderedDict()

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

    def samples(self, step: int) -> list[Sample]:
        """Batch `step`, over all processes."""
        return [table.sample(row, mirror) for table, row, mirror in self._examples(step)]

    def batch(self, step: int) -> Batch:
        examples = self._examples(step)
        own = examples[self.ranks.rank :: self.ranks.count]
        # A process left without examples must still join the others' backward pass, so it takes one at no weight.
        # Gradients are averaged over processes, hence the count.
        weight = self.ranks.count if own else 0
        # A GPU would rather have one large rectangle than several launches.
        stretch = MAX_STRETCH if self.device.type == "cpu" else math.inf
        batch = collate([table.sample(row, mirror) for table, row, mirror in own or examples[:1]], stretch)
        candidates = sum(len(table.right[row]) for table, row, _ in examples)
        return replace(batch, example_weight=weight / len(examples), candidate_weight=weight / candidates)

    def check_lengths(self) -> None:
        """Refuse an overlong sentence now, and not hours into a run. No sentence has more pieces than bytes."""
        for number, shard in enumerate(self.data.corpus.shards):
            if self.counts[number] and shard.facts["longest_sentence_bytes"] > self.lexicon.max_pieces:
                load_shard(self.data, self.lexicon, number, self.split)

    def __getitem__(self, step: int) -> Parcel | UserError:
        try:
            return Parcel.of(self.batch(step))
        except UserError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback

    def batches(self, steps: Sequence[int], workers: int = 0, start_method: str | None = None) -> Generator[Batch]:
        """Those batches on the device. From this call on, `workers` processes or else one thread make them ahead."""
        forget_old_kernels()
        made = self._made_in_workers(steps, workers, start_method) if workers else self._made_in_thread(steps)
        return trimming(made)

    def _made_in_workers(self, steps: Sequence[int], workers: int, start_method: str | None) -> Iterator[Batch]:
        def opened(parcel: Parcel | UserError) -> Batch:
            if isinstance(parcel, UserError):
                raise parcel
            return parcel.open(self.device)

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
        return map(opened, loader)

    def _made_in_thread(self, steps: Sequence[int]) -> Iterator[Batch]:
        def make(step: int) -> Batch:
            # On a CPU too: a parcel aligns every tensor alike in every run, and the order of sums can depend on that.
            parcel = Parcel.of(self.batch(step))
            if self.device.type == "cuda":
                torch.cuda.set_device(self.device)  # each thread has its own
                parcel = parcel.pin_memory()
            return parcel.open(self.device)

        def in_order() -> Iterator[Batch]:
            try:
                while ahead:
                    batch = ahead.popleft().result()
                    ahead.extend(islice(futures, 1))
                    yield batch
            finally:
                pool.shutdown(cancel_futures=True)

        pool = ThreadPoolExecutor(1)
        futures = (pool.submit(make, step) for step in steps)
        ahead = deque(islice(futures, BATCHES_AHEAD))
        return in_order()

    def _examples(self, step: int) -> list[tuple[SampleTable, int, bool]]:
        """Each one's table, its row, and whether to mirror it."""
        places = self.places(step)
        mirrors = np.random.default_rng([self.seed or 0, step, 0, 1]).random(len(places)) < 0.5 * self.mirror
        loaded = ((self._shard(shard), number) for shard, number in places)
        return [(table, rows[number], mirror) for ((table, rows), number), mirror in zip(loaded, mirrors, strict=True)]

    def _shard(self, number: int) -> tuple[SampleTable, np.ndarray]:
        if number not in self._loaded:
            if len(self._loaded) >= (1 if self.seed is None else WINDOW):
                self._loaded.popitem(last=False)
            table, rows = load_shard(self.data, self.lexicon, number, self.split)
            kept = self.selection.kept[number] if self.selection else None
            self._loaded[number] = table, rows if kept is None else rows[kept]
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
