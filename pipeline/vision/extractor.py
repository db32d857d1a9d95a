"""Run a network over one shard's pictures."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ..errors import UserError
from ..pictures import Album
from ..runner import shared_model, worker_threads
from ..tables import Boxes

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image

GPU_THREADS = 4  # each has a picture's maps in the GPU's memory
Result = TypeVar("Result")


def map_pictures(
    album: Album,
    file_names: Sequence[str],
    sizes: np.ndarray,
    device: "torch.device",
    function: Callable[[int, "Image"], Result],
) -> list[Result]:
    """A picture per core beats all cores on each picture: no core idles through decoding or small layers."""
    import torch

    def work(row: int) -> Result:
        return function(row, album.open(file_names[row], sizes[row].tolist()))

    threads = torch.get_num_threads()
    count = worker_threads() or threads
    count = min(count, GPU_THREADS) if device.type == "cuda" else count
    pool = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,))
    try:
        return list(pool.map(work, range(len(sizes))))
    except torch.OutOfMemoryError as error:
        raise UserError("The GPU ran out of memory. Lower --image-size or --detector-size.") from error
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


@dataclass(frozen=True)
class Extractor:
    """All that a worker needs to turn pictures into features."""

    album: Album
    backbone: str
    model_digest: str
    image_size: int
    device: str
    precision: str

    def load(self) -> Any:
        from .backbones import load_backbone

        return load_backbone(self.backbone, self.image_size, self.device, self.precision)

    def __call__(self, file_names: list[str], table: Boxes) -> tuple[np.ndarray, dict[str, Any]]:
        def describe(row: int, picture: "Image") -> tuple[np.ndarray, bool]:
            return backbone(picture, fractions[row]), picture.size != tuple(table.image_sizes[row])

        fractions = table.fractions()
        with shared_model(Extractor.load, self) as backbone:
            results = map_pictures(self.album, file_names, table.image_sizes, backbone.hardware.device, describe)
        described, resized = zip(*results, strict=True)
        features = np.concatenate(described)
        if not np.isfinite(features).all():
            raise UserError(f"The backbone {self.backbone} gives features beyond float16's range. Choose another.")
        facts = {"model_digest": self.model_digest, "precision": backbone.hardware.precision}
        return features, {**facts, "untidy": {"pictures not of the annotated size": sum(resized)}}
