"""Atomic files, versioned manifests and fingerprints."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import UserError, blame

FORMAT_VERSION = 1
DIGEST_LENGTH = 16  # hex digits kept of a SHA-256
PARTIAL_SUFFIX = ".partial"


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path, for a file or a folder, that takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield partial
        if partial.is_dir():  # a rename cannot replace a folder that has contents
            remove(path)
        partial.replace(path)
    finally:
        remove(partial)


def remove_partials(folder: Path) -> None:
    """Delete what killed writers left in `folder`. The caller holds its lock."""
    for partial in folder.glob(f"*{PARTIAL_SUFFIX}"):
        remove(partial)


def read_text(path: Path) -> str:
    """A user's text file, in UTF-8 or with a byte order mark."""
    with blame(f"Cannot read {path} as text", "Save it in UTF-8, which spreadsheets call CSV UTF-8."):
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_manifest(path: Path, contents: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format": FORMAT_VERSION, **contents}) + "\n")


def read_manifest(path: Path) -> dict[str, Any]:
    with blame(f"Cannot read {path}", "Restore it, or delete it and run the command that made it again."):
        contents = json.loads(path.read_bytes())
        version = contents.pop("format")
    if version != FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, and this vlg reads format {FORMAT_VERSION}. Upgrade vlg.")
    return contents


def fingerprint(*parts: object) -> str:
    """A short digest of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]


class FileDigests:
    """Digests of users' files, remembered by size and time: a rerun reads nothing, and a `touch` changes nothing."""

    def __init__(self, cache: Path | None = None) -> None:
        self._cache = cache
        self._known: dict[str, list[Any]] = read_manifest(cache)["files"] if cache and cache.exists() else {}
        self._changed = False

    def __enter__(self) -> "FileDigests":
        return self

    def __exit__(self, *_: object) -> None:
        if self._cache and self._changed:
            write_manifest(self._cache, {"files": self._known})

    def of_file(self, path: str | Path) -> str:
        status = os.stat(path)  # noqa: PTH116 - called per picture, and making a Path costs more than the call
        stamp = [status.st_size, status.st_mtime_ns]
        entry = self._known.get(str(path))
        if entry is None or entry[:2] != stamp:
            with Path(path).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
            entry = self._known[str(path)] = [*stamp, digest]
            self._changed = True
        return entry[2]

    def of_model(self, name: str) -> str:
        """What identifies a model: the contents of a local file or folder, else its name on the hub."""
        path = Path(name)
        if path.is_file():
            return self.of_file(path)
        if path.is_dir():
            files = (file for file in path.rglob("*") if file.is_file())
            visible = [file for file in files if not any(part[0] == "." for part in file.relative_to(path).parts)]
            return fingerprint([self.of_file(file) for file in sorted(visible)])
        return name
