"""A batch as one block of bytes, which crosses to another process or to a GPU in one transfer and not in 25."""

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


def _room(tensor: Tensor) -> int:
    return -(-tensor.nbytes // ALIGNMENT) * ALIGNMENT
