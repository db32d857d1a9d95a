"""A batch as one block of bytes, which crosses to another process or to a GPU in one transfer and not in 25."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import torch
from torch import Tensor

from .layers.packing import Tensors

ALIGNMENT = 64  # bytes

AnyBatch = TypeVar("AnyBatch", bound=Tensors)


@dataclass(frozen=True)
class Parcel(Generic[AnyBatch]):
    data: Tensor
    outline: AnyBatch
    """The batch with meta tensors, which have a shape and a type but no values."""

    @classmethod
    def of(cls, batch: AnyBatch) -> "Parcel[AnyBatch]":
        tensors = batch.tensors()
        parcel = cls(torch.empty(sum(map(_room, tensors)), dtype=torch.uint8), batch.map(lambda t: t.to("meta")))
        for place, tensor in zip(parcel.open(parcel.data.device).tensors(), tensors, strict=True):
            place.numpy()[...] = tensor.numpy()  # torch's own copy would start threads beside the model's
        return parcel

    def open(self, device: torch.device) -> AnyBatch:
        rooms = iter(self.data.to(device, non_blocking=True).split([_room(t) for t in self.outline.tensors()]))
        return self.outline.map(lambda tensor: next(rooms)[: tensor.nbytes].view(tensor.dtype).view(tensor.shape))

    def pin_memory(self) -> "Parcel[AnyBatch]":
        """What `DataLoader(pin_memory=True)` calls."""
        return replace(self, data=self.data.pin_memory())


@dataclass(frozen=True)
class Parts(Generic[AnyBatch]):
    """A batch too large for memory, such as of images with hundreds of boxes. Each part is made when it is needed."""

    makers: Sequence[Callable[[], AnyBatch]]
    device: torch.device

    def __len__(self) -> int:
        return len(self.makers)

    def __iter__(self) -> Iterator[AnyBatch]:
        return (Parcel.of(make()).open(self.device) for make in self.makers)


def parts_of(batch: AnyBatch | Parts[AnyBatch]) -> Parts[AnyBatch] | list[AnyBatch]:
    return batch if isinstance(batch, Parts) else [batch]


def _room(tensor: Tensor) -> int:
    return -(-tensor.nbytes // ALIGNMENT) * ALIGNMENT
