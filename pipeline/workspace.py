"""A folder that holds one dataset, with any number of region sets, edge sets and runs."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

from .digests import FileDigests, fingerprint
from .errors import UserError, listing
from .files import writing
from .progress import log
from .shards import ShardSet

CORPUS = "corpus"
LOCK = ".lock"

Name = TypeVar("Name", bound=str | Path)


class Workspace:
    def __init__(self, workdir: str | Path | None = None) -> None:
        self.root = Path(workdir or os.environ.get("VLG_WORKDIR") or "artifacts").expanduser().resolve()
        if self.root.is_file():
            raise UserError(f"The workspace {self.root} is a file. Give a folder with --workdir.")

    def corpus(self) -> ShardSet:
        corpus = ShardSet.open(self.root, CORPUS)
        if corpus is None:
            raise UserError(f"The workspace {self.root} holds no dataset. Run `vlg extract-rois DATA` first.")
        return corpus

    def sets(self, kind: str) -> list[ShardSet]:
        """The finished sets of "regions", "vectors" or "edges"."""
        folders = sorted(folder.name for folder in (self.root / kind).glob("*/"))
        return [found for folder in folders if (found := ShardSet.open(self.root, f"{kind}/{folder}"))]

    def folder_for(self, kind: str, label: str, settings: dict[str, Any], model_digest: str) -> str:
        """Where a set belongs: under `label`, unless another model's set has that name. An edited or moved model is
        not another.
        """
        folder = kind + "/" + re.sub(r"[^\w.+-]+", "-", label).strip(".-")
        holder = ShardSet.open(self.root, folder)
        if holder is None or holder.settings == settings or holder.model_digest == model_digest:
            return folder
        return f"{folder}-{fingerprint(settings)[:6]}"

    def digests(self) -> FileDigests:
        return FileDigests(self.root / "digests.json")

    def is_training(self) -> bool:
        return any(is_locked(lock.parent) for lock in self.root.glob(f"runs/*/{LOCK}"))

    @contextmanager
    def writing(self, wait: bool = False) -> Iterator[FileDigests]:
        """Hold the lock that the offline stages share."""
        with locked(self.root, wait), self.digests() as digests:
            yield digests


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """Refuse to go on, or wait, if another process is writing to `folder`. The lock dies with its process."""
    from filelock import FileLock, Timeout

    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(folder / LOCK, timeout=-1 if wait else 0.5).acquire()  # `is_locked` lets go sooner
        except Timeout:
            raise UserError(f"Another vlg command is writing to {folder}. Try again when it has finished.") from None
    with held:
        yield


def is_locked(folder: Path) -> bool:
    """False too where it cannot be told, as in a read-only folder."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(folder / LOCK, timeout=0):
            return False
    except OSError as error:
        return isinstance(error, Timeout)


def as_list(given: Sequence[Name]) -> list[Name]:
    """The values of an option that may be repeated. From Python, one may come bare."""
    return cast(list[Name], [given] if isinstance(given, str | Path) else list(dict.fromkeys(given)))


def choose(candidates: Sequence[ShardSet], name: str | None, option: str, if_none: str) -> ShardSet:
    """The set that the user named with `option`, or else the only candidate."""
    names = [candidate.name for candidate in candidates]
    if not candidates:
        raise UserError(if_none)
    if name is not None:
        if name not in names:
            raise UserError(f"{option} {name} is not in the workspace. It offers: {listing(names)}.")
        return candidates[names.index(name)]
    if len(candidates) > 1:
        raise UserError(f"Several sets fit: {listing(names)}. Choose one with {option}.")
    log.info("Using %s.", candidates[0].folder)
    return candidates[0]
