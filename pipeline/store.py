"""Named arrays in and out of HDF5 files, Zarr folders and Zarr in an object store."""

import io
import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .digests import fingerprint
from .errors import UserError, blame
from .files import atomically
from .tables import Arrays

DEFAULT_STORE = "hdf5"


class Store(ABC):
    """Where the shards of one set live. It holds no open handle, so it can cross a fork or a network."""

    @abstractmethod
    def locate(self, shard: str) -> str: ...

    @abstractmethod
    def write(self, shard: str, arrays: Arrays) -> None: ...

    @abstractmethod
    def read(self, shard: str, names: Iterable[str]) -> Arrays: ...

    @abstractmethod
    def stamps(self, shards: list[str]) -> list[str | None]:
        """For each shard, a digest of its files' sizes and times; None where it is missing."""


def open_store(kind: str, workdir: Path, folder: str) -> Store:
    """`kind` is "hdf5", "zarr" or a URL. `folder` is the set's place under the workspace, or under that URL."""
    if kind == "hdf5":
        return Hdf5Store(workdir / folder)
    if kind == "zarr":
        return ZarrStore(workdir / folder)
    if "://" in kind and not kind.startswith("file:"):
        return ObjectStore(f"{kind.rstrip('/')}/{folder}")
    raise UserError(f"Unknown store {kind!r}. Give hdf5, zarr, or a URL such as s3://bucket/prefix.")


@dataclass(frozen=True)
class _LocalStore(Store):
    folder: Path

    def stamps(self, shards: list[str]) -> list[str | None]:
        listings = (sorted(_sizes_and_times(self.locate(shard))) for shard in shards)
        return [fingerprint(files) if files else None for files in listings]


def _sizes_and_times(path: str) -> list[tuple[int, int]]:
    try:
        with os.scandir(path) as entries:
            return [file for entry in entries for file in _sizes_and_times(entry.path)]
    except NotADirectoryError:
        status = Path(path).stat()
        return [(status.st_size, status.st_mtime_ns)]
    except FileNotFoundError:
        return []


class Hdf5Store(_LocalStore):
    def locate(self, shard: str) -> str:
        return str(self.folder / f"{shard}.h5")

    def write(self, shard: str, arrays: Arrays) -> None:
        import h5py

        # In memory, as HDF5 cannot close a file on a full disk. From version 1.10, it checksums its own records.
        with h5py.File(image := io.BytesIO(), "w", libver=("v110", "v110")) as file:
            for name, array in arrays.items():
                file.create_dataset(name, data=array)
        with atomically(Path(self.locate(shard))) as partial:
            partial.write_bytes(image.getbuffer())

    def read(self, shard: str, names: Iterable[str]) -> Arrays:
        import h5py

        # HDF5's own locks fail on some network file systems, and a shard is never changed in place.
        with h5py.File(self.locate(shard), "r", locking=False) as file:
            return {name: np.asarray(file[name]) for name in names}


class ZarrStore(_LocalStore):
    def locate(self, shard: str) -> str:
        return str(self.folder / f"{shard}.zarr")

    def write(self, shard: str, arrays: Arrays) -> None:
        with atomically(Path(self.locate(shard))) as partial:
            _write_zarr(partial, arrays)

    def read(self, shard: str, names: Iterable[str]) -> Arrays:
        return _read_zarr(Path(self.locate(shard)), names)


@dataclass(frozen=True)
class ObjectStore(Store):
    """Zarr through fsspec. There is no rename here: a shard counts as written once its receipt is recorded."""

    url: str

    def locate(self, shard: str) -> str:
        return f"{self.url}/{shard}.zarr"

    def write(self, shard: str, arrays: Arrays) -> None:
        with self._reaching():
            _write_zarr(self.locate(shard), arrays)

    def read(self, shard: str, names: Iterable[str]) -> Arrays:
        return _read_zarr(self.locate(shard), names)

    def stamps(self, shards: list[str]) -> list[str | None]:
        import fsspec

        with self._reaching():
            filesystem, root = fsspec.url_to_fs(self.url, use_listings_cache=False)
            found = filesystem.find(f"{root}/{shards[0]}.zarr" if len(shards) == 1 else root, detail=True)
        files = defaultdict(list)
        for path, info in found.items():
            shard, _, inner = path.removeprefix(f"{root}/").partition(".zarr/")
            files[shard].append((inner, filesystem.ukey(path) if "ETag" not in info else info["ETag"]))
        return [fingerprint(sorted(files[shard])) if shard in files else None for shard in shards]

    def _reaching(self) -> Any:
        return blame(f"Cannot use the store {self.url}", "Check the URL and the credentials; S3 needs the `s3` extra.")


def _write_zarr(location: str | Path, arrays: Arrays) -> None:
    import zarr

    group = zarr.create_group(location, overwrite=True)
    for name, array in arrays.items():
        # An array is always read whole, so it is one chunk. Features hardly compress.
        chunks = tuple(max(size, 1) for size in array.shape)
        group.create_array(name, data=array, chunks=chunks, compressors=None)


def _read_zarr(location: str | Path, names: Iterable[str]) -> Arrays:
    import zarr

    group: Any = zarr.open_group(location, mode="r", zarr_format=3, use_consolidated=False)
    return {name: np.asarray(group[name][...]) for name in names}
