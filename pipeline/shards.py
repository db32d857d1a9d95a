"""Finished shards and the sets they form. A read verifies checksums."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from .digests import DIGEST_LENGTH, fingerprint
from .errors import UserError, blame
from .manifests import has_manifest, read_manifest
from .store import Store, open_store
from .tables import Arrays, Table

MANIFEST = "manifest.json"
DOUBTED = ".doubted"  # the ending of an empty file that marks a shard which failed to be read
COMMANDS = {
    "corpus": "vlg extract-rois",
    "detections": "vlg extract-rois",
    "regions": "vlg extract-rois",
    "vectors": "vlg embed",
    "crops": "vlg build-edges",
    "edges": "vlg build-edges",
}

AnyTable = TypeVar("AnyTable", bound=Table)


def checksum(array: np.ndarray) -> str:
    digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:DIGEST_LENGTH]


@dataclass(frozen=True)
class Shard:
    """The receipt for a finished shard: small enough to send to a worker, and all it needs to read the shard."""

    workdir: Path
    folder: str
    """The set's place in the workspace, such as `regions/none`."""
    name: str
    inputs: str
    """A fingerprint of what it was made from."""
    store_kind: str
    checksums: dict[str, str] = field(compare=False)
    facts: dict[str, Any] = field(compare=False)
    """What the stage noted about the shard, so that others can plan without opening it."""
    stamp: str | None = field(default=None, compare=False)

    @property
    def store(self) -> Store:
        return open_store(self.store_kind, self.workdir, self.folder)

    def receipt(self) -> dict[str, Any]:
        """The manifest's entry. It holds no path, so a workspace can move."""
        return {name: value for name, value in vars(self).items() if name not in ("workdir", "folder")}

    def read(self, table: type[AnyTable]) -> AnyTable:
        return table.from_arrays(self.read_arrays(table.array_names()))

    def read_arrays(self, names: list[str]) -> Arrays:
        """A disk that decays changes no size or time, so a failure is noted for the rerun to see."""
        try:
            return self._checked(names)
        except UserError:
            with suppress(OSError):
                (self.workdir / self.folder / f"{self.name}{DOUBTED}").touch()
            raise

    def is_readable(self) -> bool:
        try:
            self._checked(list(self.checksums))
        except UserError:
            return False
        return True

    def _checked(self, names: list[str]) -> Arrays:
        mend = f"Repeat the `{COMMANDS[self.folder.partition('/')[0]]}` command that made it, which mends only this."
        with blame(f"Cannot read the shard {self.store.locate(self.name)}", mend):
            arrays = self.store.read(self.name, names)
            for name, array in arrays.items():
                if checksum(array) != self.checksums[name]:
                    raise ValueError(f"`{name}` fails its checksum")
        return arrays

    def digest(self, *tables: type[Table]) -> str:
        """A fingerprint of these tables' contents, or of the whole shard, taken from the receipt alone."""
        names = [name for table in tables for name in table.array_names()] or sorted(self.checksums)
        return fingerprint([self.checksums[name] for name in names])


@dataclass(frozen=True)
class ShardSet:
    """One artifact: the corpus, or a set of regions, vectors or edges."""

    workdir: Path
    folder: str
    settings: dict[str, Any]
    """The choices that tell this set from others of its kind."""
    inputs: str
    """A fingerprint of the artifacts or files that it was made from."""
    shards: list[Shard]

    @classmethod
    def open(cls, workdir: Path, folder: str) -> "ShardSet | None":
        path = workdir / folder / MANIFEST
        if not has_manifest(path):
            return None
        manifest = read_manifest(path)
        shards = [Shard(workdir, folder, **receipt) for receipt in manifest["shards"]]
        return cls(workdir, folder, manifest["settings"], manifest["inputs"], shards)

    def manifest(self) -> dict[str, Any]:
        receipts = [shard.receipt() for shard in self.shards]
        return {"settings": self.settings, "inputs": self.inputs, "shards": receipts}

    @property
    def name(self) -> str:
        return self.folder.rpartition("/")[2]

    @property
    def store_kind(self) -> str:
        return self.shards[0].store_kind

    @property
    def model_digest(self) -> str:
        """What identifies the backbone or word model behind the set, wherever its files are kept."""
        return self.shards[0].facts.get("model_digest", "none")

    def digest(self, *tables: type[Table]) -> str:
        return fingerprint([shard.digest(*tables) for shard in self.shards])

    def gathered(self, fact: str) -> list[Any]:
        """A fact that is a list, over all the shards."""
        return [item for shard in self.shards for item in shard.facts[fact]]

    def is_untouched(self) -> bool:
        """Whether every shard still has the size and time on its receipt."""
        stamps = self.shards[0].store.stamps([shard.name for shard in self.shards])
        return stamps == [shard.stamp for shard in self.shards] and not self.is_doubted()

    def is_doubted(self) -> bool:
        return not doubted(self.workdir / self.folder).keys().isdisjoint(shard.name for shard in self.shards)


def doubted(folder: Path) -> dict[str, Path]:
    """The marks in a set's folder, by their shards' names."""
    return {mark.stem: mark for mark in folder.glob(f"*{DOUBTED}")}
