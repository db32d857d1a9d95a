"""A model at work on triples, without learning."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ...pipeline.figures import finite
from ...pipeline.hardware import Hardware
from ...pipeline.heap import forget_old_kernels
from ...pipeline.progress import progress
from ..ranks import Ranks
from .items import Item, Picture, Shelf
from .network import OscarModel
from .triples import Triple, TripleBatch

if TYPE_CHECKING:
    from .task import Task

Record = dict[str, Any]
NODES_PER_BATCH = {"cpu": 4096, "cuda": 65536}


class Reader:
    """Use it as a context."""

    def __init__(self, model: OscarModel, task: "Task", hardware: Hardware, ranks: Ranks | None = None) -> None:
        self.model, self.task, self.hardware, self.ranks = model, task, hardware, ranks or Ranks()
        forget_old_kernels()

    def __enter__(self) -> "Reader":
        self.model.eval()
        self._contexts = ExitStack()
        self._contexts.enter_context(torch.no_grad())
        self._contexts.enter_context(self.hardware.autocast())  # one for all batches, so that weights are cast once
        return self

    def __exit__(self, *_: object) -> None:
        self._contexts.close()

    def on_device(self, batch: TripleBatch) -> TripleBatch:
        return batch.map(lambda tensor: tensor.to(self.hardware.device))

    def batches(self, triples: Iterable[Triple]) -> Iterator[TripleBatch]:
        """Of about one size in nodes. The triples of one example stay together."""
        waiting, nodes, together = [], 0, self.task.architecture.images_per_example
        for triple in triples:
            waiting.append(triple)
            nodes += len(triple.sentence) + len(triple.tags) + (len(triple.picture.geometry) if triple.picture else 0)
            if nodes >= NODES_PER_BATCH[self.hardware.device.type] and len(waiting) % together == 0:
                yield self.on_device(self.task.collate(waiting))
                waiting, nodes = [], 0
        if waiting:
            yield self.on_device(self.task.collate(waiting))

    def classes(self, triples: Iterable[Triple]) -> np.ndarray:
        """[examples, classes] logits."""
        return finite(np.concatenate([self.model(batch).classes.cpu().numpy() for batch in self.batches(triples)]))

    def records(self, shelf: Shelf, split: str, work: Callable[[list[Item]], list[Record]]) -> list[Record]:
        """What `work` makes of each shard's items, in stored order. Processes take turns at the shards."""
        own = {}
        with progress(split, sum(shelf.data.counts(split)), "sentences") as advance:
            for number in shelf.shards_of(split)[self.ranks.rank :: self.ranks.count]:
                own[number] = work(items := shelf.items(number, split))
                advance(len(items) * self.ranks.count)
        parts = {number: records for part in self.ranks.gather(own) for number, records in part.items()}
        return [record for number in sorted(parts) for record in parts[number]]


def about(picture: Picture) -> Record:
    return {"image_id": picture.id, "file_name": picture.file_name, "tags": [name for name in picture.names if name]}
