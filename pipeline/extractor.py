"""Run a backbone over one shard's pictures."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from .errors import UserError, listing
from .pictures import Album, decode
from .runner import shared_model, worker_threads
from .tables import Boxes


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
        import torch

        unreadable, resized = [], []

        def describe(row: int) -> np.ndarray | None:
            size = table.image_sizes[row]
            try:
                with self.album.file(file_names[row]) as file:
                    picture = decode(file, size)
            except Exception as error:  # Pillow raises many kinds
                unreadable.append(f"{file_names[row]} ({error})")
                return None
            resized.append(picture.size != tuple(size))
            return None if unreadable else backbone(picture, table.boxes[row] / np.tile(size, 2))

        # A picture per core beats all cores on each picture: no core idles through decoding or small layers.
        threads = torch.get_num_threads()
        with shared_model(Extractor.load, self) as backbone:
            pool = ThreadPoolExecutor(worker_threads() or threads, initializer=torch.set_num_threads, initargs=(1,))
            try:
                described = [rows for rows in pool.map(describe, range(len(file_names))) if rows is not None]
            finally:
                pool.shutdown(cancel_futures=True)
                torch.set_num_threads(threads)
        if unreadable:
            raise UserError(
                f"Cannot decode in {self.album.path}: {listing(sorted(unreadable))}. Replace them and rerun."
            )
        features = np.concatenate(described)
        if not np.isfinite(features).all():
            raise UserError(f"The backbone {self.backbone} gives features beyond float16's range. Choose another.")
        precision = backbone.hardware.precision
        return features, {"model_digest": self.model_digest, "precision": precision, "resized": sum(resized)}
